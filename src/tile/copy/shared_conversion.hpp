// Turning a tile of fp8 in shared memory into one that the matrix units can take.
#pragma once

#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// Into a 16-bit tile of the same extent.
void widen(const Team& team, const SharedTile& to, const SharedTile& from);

/// Whether a right operand of this type must be stored with k along its rows.
bool needs_transposing(const ir::TargetInfo& target, DType dtype);

/// Stores the transpose in `to`. Within each 16, `from`'s rows take the order in which a lane
/// holds an accumulator's columns, so the result suits a left operand that was converted from one.
void transpose(const Team& team, const SharedTile& to, const SharedTile& from);

}  // namespace attnjit::tile
