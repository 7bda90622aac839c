#include "attention/score_function.hpp"

#include <numbers>

namespace attnjit::attention {

ScoreFunction::ScoreFunction(const KernelContext& context) : deferred_(context.variant.ordinary_scale) {
  const Value scale = context.program.input("scale", ir::Type::f32);
  scale_ = context.builder.parameter("scale", scale);
  factor_ = deferred_ ? scale_ : 1.0F;
  log2_factor_ = context.builder.parameter("log2_scale", (deferred_ ? scale : 1.0F) * std::numbers::log2e_v<float>);
}

void ScoreFunction::apply(const ScoreBlock& scores) const {
  if (!deferred_) scores.update([&](const Value& score, const Position&) { return score * scale_; });
}

}  // namespace attnjit::attention
