// Backward's arithmetic on a block of scores, whichever way round it is.
//
// A logit's gradient is P ∘ E, where E = dP - delta, and dP has the same dropout as P. The gradient of q·k, called dS,
// is that times the slope of the score function. The part of the slope that is the same for all scores is applied once,
// at the end. So a block's tile is left holding P times the part that varies, ready to be multiplied by E.
#pragma once

#include "attention/backward/common/statistics.hpp"
#include "attention/scores/features.hpp"

namespace attnjit::attention {

/// What the gradients of the score function's tensors need.
struct TensorTerms {
  /// Returns the address of the sum for one element of a tensor.
  std::function<Value(const AnyTensor&, const std::vector<Value>& indices)> address;
  /// Takes an address and a term for each tensor of each score, in the order of the scores' registers.
  std::function<void(const std::vector<std::pair<Value, Value>>&)> add;
  /// The block's E.
  tile::RegisterTile differences;
};

/// The statistics of a block's queries.
struct BlockStatistics {
  /// Returns whether any of the warp's queries is coarse, or the given condition holds. Taking the condition lets one
  /// vote serve both tests.
  std::function<Value(const Value&)> any_coarse_or;
  /// Returns one field for each query that the lane has a share of. It is called as late as possible, to save
  /// registers.
  std::function<std::vector<Value>(Statistics::Field)> read;
};

/// Returns the statistics of a block, given those of the queries that the lane has a share of.
BlockStatistics in_registers(ir::Builder& builder, std::vector<Statistics> rows);

/// Recomputes P from the q·k in `scores`, masked and scaled exactly as in forward, and leaves in `scores` P times the
/// varying part of the score function's slope. Returns P after dropout, for dV, in float32 or in `dtype`.
tile::RegisterTile recompute_weights(const ScoreBlock& scores, const Features& features, DType dtype,
                                     const BlockStatistics& statistics, const std::optional<TensorTerms>& tensors = {});

/// Turns dP into E = dP - delta in place, applying dropout first.
void to_differences(const ScoreBlock& gradients, const Dropout& dropout, const std::vector<Value>& deltas);

}  // namespace attnjit::attention
