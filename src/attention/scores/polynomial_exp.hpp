// Exponentials on the ordinary arithmetic units, for a GPU whose special-function units can't keep pace with its
// matmuls.
#pragma once

#include "tile/layout/register_tile.hpp"

namespace attnjit::attention {

/// Replaces each element of a line by 2 to its power, which must be under 2¹²⁷. One in eight is computed by a
/// polynomial, whose relative error is under 4·10⁻⁶.
void exp2_on_both_units(const tile::Line& line);

}  // namespace attnjit::attention
