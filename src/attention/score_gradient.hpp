// Backward's arithmetic on a block of scores, whichever way round it is.
#pragma once

#include <vector>

#include "attention/score_function.hpp"
#include "attention/visibility.hpp"

namespace attnjit::attention {

// `biases` and `deltas` have a value for each of the tile's lines along `query_axis`.

/// Turns q·k into the weights P, exactly as forward masked and scaled them.
void recompute_weights(const ScoreBlock& scores, const ScoreFunction& function, const Visibility& visibility,
                       const std::function<std::vector<Value>()>& biases);

/// Turns dP into dS. `weights` has a value for each register.
void to_score_gradient(const tile::RegisterTile& gradient, tile::Axis query_axis, const std::vector<Value>& deltas,
                       const std::vector<Value>& weights);

}  // namespace attnjit::attention
