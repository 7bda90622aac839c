// Keeping a long sum of fp8 products right on warpgroups, whose accumulators hold only 14 bits.
//
// Every so often the bulk of each sum moves to shared memory as a bf16, and the accumulator goes on from what that
// rounding left. So nothing is lost, and no register is taken.
#pragma once

#include <bit>

#include "tile/register_tile.hpp"
#include "tile/shared_tile.hpp"

namespace attnjit::tile {

class LongSum {
 public:
  /// How many matmuls of this depth may pass between two calls of `relieve`. A power of two spares a division.
  static int period(int depth) { return static_cast<int>(std::bit_floor<unsigned>(2048 / depth)); }

  /// Each warp uses its own rows of `bulk`, which may also be the staging of TMA stores.
  LongSum(const RegisterTile& sums, const SharedTile& bulk);

  void reset() const;
  /// Call it when the accumulators' rows are multiplied by these.
  void scale(const std::vector<Variable>& factors) const;
  void relieve() const;
  /// Leaves the whole sums in the accumulators.
  void gather() const;

 private:
  RegisterTile sums_;
  SharedTile bulk_;
  Variable has_bulk_;
  std::vector<Variable> factors_;
};

}  // namespace attnjit::tile
