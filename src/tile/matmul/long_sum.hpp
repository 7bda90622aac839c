// A LongSum keeps a long sum of products accurate on matrix units that truncate what they add to a large accumulator.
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
  /// A place is the memory where the bulk waits, and each warp uses its own rows of it. A shared tile may also serve as
  /// the staging of TMA stores.
  using Place = std::variant<SharedTile, GlobalRows>;

  /// Returns how many terms an accumulator can take before its error shows in a 16-bit result, or 0 if there is no
  /// limit.
  static int most_terms(const Team& team, DType operands);

  /// If `piece` is positive, the bulk moves only that many columns at a time, which needs fewer spare registers. Its
  /// place must then be in global memory.
  explicit LongSum(const RegisterTile& sums, int piece = 0);

  void reset() const;
  /// Multiplies the rows of the stored bulk by `factors`. Call it whenever the accumulators' rows are multiplied by
  /// them.
  void scale(const std::vector<Variable>& factors) const;
  /// Moves the bulk of the sums to `place`. Each row is stored divided by its entry in `magnitudes`, which must bring
  /// it within the range of the place's type.
  void relieve(const Place& place, const std::vector<Value>& magnitudes) const;
  /// Adds any stored bulk back, which leaves the whole sums in the accumulators.
  void gather(const Place& place) const;
  /// Whether `relieve` has been called since `reset`.
  Value has_bulk() const { return has_bulk_; }

 private:
  /// Visits each piece of the accumulators, with the place of its bulk.
  void for_pieces(const Place& place, const std::function<void(const RegisterTile&, const Place&)>& visit) const;
  /// Adds `sign` times the stored bulk to a piece of the accumulators.
  void add(const RegisterTile& sums, const RegisterTile& bulk, float sign) const;

  RegisterTile sums_;
  int piece_;
  Variable has_bulk_;
  /// Each row of the stored bulk must be multiplied by its factor to give its true value.
  std::vector<Variable> factors_;
};

}  // namespace attnjit::tile
