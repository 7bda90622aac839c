// The statistics of a block of queries in shared memory, as a tile with a column for each query reads them.
#pragma once

#include "attention/backward/common/score_gradient.hpp"

namespace attnjit::attention {

struct StagedStatistics {
  /// Returns whether any of the queries that this lane checks is coarse. Together, the warp's lanes check all the
  /// tile's.
  Value has_coarse_rows() const;
  /// Returns one field for each query that the lane has a share of.
  std::vector<Value> read(Statistics::Field field) const;
  /// Returns what `recompute_weights` needs, given the result of `has_coarse_rows`.
  BlockStatistics for_weights(const Value& coarse) const;

  tile::RegisterTile like;
  /// The number of queries in the staged block, which may be more than the tile has.
  int block_rows;
  /// Returns the address of the first field of the tile's first query. Working it out at each use spares a register.
  std::function<ir::SharedAddress()> start;
};

}  // namespace attnjit::attention
