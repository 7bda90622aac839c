// Keeping a long sum of products right on NVIDIA's matrix units, which cut off what they add to a large accumulator.
//
// Every so often the bulk of each sum is rounded and moved to memory, and the accumulator goes on from what that
// rounding left. So nothing is lost, and the accumulator stays small.
#pragma once

#include <variant>

#include "tile/copy/global_copy.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

class LongSum {
 public:
  struct GlobalRows {
    GlobalMatrix matrix;
    Value first_row;
  };
  /// Where the bulk waits. Each warp uses its own rows. A shared tile may also be the staging of TMA stores.
  using Place = std::variant<SharedTile, GlobalRows>;

  /// How many terms an accumulator can take before its error shows in a 16-bit result, or 0 for any number.
  static int most_terms(const Team& team, DType operands);

  explicit LongSum(const RegisterTile& sums);

  void reset() const;
  /// Call it when the accumulators' rows are multiplied by these.
  void scale(const std::vector<Variable>& factors) const;
  /// Each row is stored divided by its entry in `magnitudes`, which must bring it within the range of the place's type.
  void relieve(const Place& place, const std::vector<Value>& magnitudes) const;
  /// Leaves the whole sums in the accumulators.
  void gather(const Place& place) const;
  /// Whether `relieve` has been called since `reset`.
  Value has_bulk() const { return has_bulk_; }

 private:
  /// Adds `sign` times the stored bulk to the accumulators.
  void add(const RegisterTile& bulk, float sign) const;

  RegisterTile sums_;
  Variable has_bulk_;
  /// What each row of the stored bulk must be multiplied by.
  std::vector<Variable> factors_;
};

}  // namespace attnjit::tile
