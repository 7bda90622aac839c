// Loading 8-bit numbers into a 16-bit tile of shared memory, and scaling them on the way.
#pragma once

#include "tile/copy/global_copy.hpp"
#include "tile/copy/shared_conversion.hpp"

namespace attnjit::tile {

/// Fills `to` with the rows from `first_row` on. The numbers pass through registers, so they have been stored when this
/// returns.
void load_scaled(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                 const ChunkFactor& factor_at);

}  // namespace attnjit::tile
