#include "attention/scores/token_descales.hpp"

#include "attention/addressing/tensors.hpp"

namespace attnjit::attention {
namespace {

// The softmax's sums grow by as much as a factor is small, and must stay far within float32. So it allows for factors
// only up to this many powers of two from 1.
constexpr float most_exponent = 40;

}  // namespace

TokenDescales::TokenDescales(const KernelContext& context, const tile::RegisterTile& scores, tile::Axis query_axis,
                             OnlineSoftmax& softmax)
    : context_(context) {
  const Variant& variant = context.variant;
  if (variant.has(TensorId::k_token_descale)) of_keys_.emplace(scores, other(query_axis));
  if (variant.has(TensorId::v_token_descale)) of_values_.emplace(scores, other(query_axis));
  if (!of_values_ || variant.dtype == DType::bf16 || variant.dtype == DType::f32) return;
  softmax.allow_for_factors([factors = *of_values_] {
    return factors.spread(
        [](const Value& factor) { return min(max(log2(abs(factor)), -most_exponent), most_exponent); });
  });
}

void TokenDescales::apply_to_products(const ScoreBlock& block) const {
  if (!of_keys_ && !of_values_) return;
  context_.builder.comment("The descales of the keys and values");
  const Head kv_head{block.head.sequence, block.head.index / Sizes::in_kernel(context_).group};
  const auto load = [&](const tile::LineValues& factors, TensorId tensor) {
    factors.set([&](const Value& key) {
      return load_for_key(context_, tensor, kv_head, block.head.key_at(block.corner.key + key));
    });
  };
  if (of_keys_) load(*of_keys_, TensorId::k_token_descale);
  if (of_values_) load(*of_values_, TensorId::v_token_descale);
  if (of_keys_) block.tile.combine(of_keys_->spread(), std::multiplies{});
}

void TokenDescales::apply_to_weights(const tile::RegisterTile& weights) const {
  if (of_values_) weights.combine(of_values_->spread(), std::multiplies{});
}

}  // namespace attnjit::attention
