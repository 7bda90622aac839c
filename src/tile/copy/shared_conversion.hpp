// These functions turn a tile of fp8 in shared memory into one that the matrix units can take.
#pragma once

#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// Gives the factor for the chunk of a matrix that starts at a row and a column.
using ChunkFactor = std::function<Value(const Point&)>;

/// Converts a tile of bytes into a tile of 16-bit floats with the same extent. A lane holds at most `chunks_ahead`
/// chunks that it has read but not yet written, which limits the registers that it needs. If there are factors, the
/// numbers are multiplied by them before they are rounded.
void widen(const Team& team, const SharedTile& to, const SharedTile& from, std::size_t chunks_ahead = 8,
           const ChunkFactor& factor_at = {});

/// Whether a right operand of this type must be stored with k along its rows. That is so for fp8 on a target with
/// matrix loads, since those can only transpose 16-bit elements.
bool needs_transposing(const ir::TargetInfo& target, DType dtype);

/// Stores the transpose of `from` in `to`. Within each group of 16, the rows of `from` are permuted into the order in
/// which a lane holds an accumulator's columns, so the result suits a left operand that was converted from an
/// accumulator.
void transpose(const Team& team, const SharedTile& to, const SharedTile& from);

}  // namespace attnjit::tile
