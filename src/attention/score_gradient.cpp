#include "attention/score_gradient.hpp"

namespace attnjit::attention {

void recompute_weights(const ScoreBlock& scores, const ScoreFunction& function, const Visibility& visibility,
                       const std::function<std::vector<Value>()>& biases) {
  function.apply(scores);
  visibility.apply(scores);
  scores.tile.team().builder->comment("P = exp(S - lse)");
  scores.tile.combine(scores.tile.spread(scores.query_axis, biases()), [&](const Value& score, const Value& bias) {
    return exp2(fma(score, function.log2_factor(), bias));
  });
}

void to_score_gradient(const tile::RegisterTile& gradient, tile::Axis query_axis, const std::vector<Value>& deltas,
                       const std::vector<Value>& weights) {
  gradient.team().builder->comment("dS = P (dP - delta)");
  gradient.combine(gradient.spread(query_axis, deltas), std::minus{});
  gradient.combine(weights, std::multiplies{});
}

}  // namespace attnjit::attention
