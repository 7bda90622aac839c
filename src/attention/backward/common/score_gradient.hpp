// Backward's arithmetic on a block of scores, whichever way round it is.
//
// A logit's gradient is P ∘ E, where E = dP - delta, with dP dropped out as P was. That of q·k, dS, is times the score
// function's slope as well. So the block's tile is left as P times the part of that slope that varies.
#pragma once

#include "attention/backward/common/statistics.hpp"
#include "attention/backward/common/tensor_gradients.hpp"
#include "attention/scores/features.hpp"

namespace attnjit::attention {

/// For the gradients of the score function's tensors: where they go, and the block's E.
struct TensorTerms {
  TensorGradients gradients;
  tile::RegisterTile differences;
};

/// The statistics of a block's queries.
struct BlockStatistics {
  /// Whether any of the warp's queries is coarse, or else the given condition holds. One vote can then serve both.
  std::function<Value(const Value&)> any_coarse_or;
  /// Gives one field for each query that the lane has a share of. It is asked as late as can be, to save registers.
  std::function<std::vector<Value>(Statistics::Field)> read;
};

/// Turns q·k into that factor, exactly as forward masked and scaled it. Returns P after dropout, for dV, in float32 or
/// in `dtype`.
tile::RegisterTile recompute_weights(const ScoreBlock& scores, const Features& features, DType dtype,
                                     const BlockStatistics& statistics, const std::optional<TensorTerms>& tensors = {});

/// Turns dP into E.
void to_differences(const ScoreBlock& gradients, const Dropout& dropout, const std::vector<Value>& deltas);

}  // namespace attnjit::attention
