// What the fused pass does with the sums for a block of dQ once they are complete.
#pragma once

#include "attention/addressing/tensors.hpp"
#include "attention/scores/score_function.hpp"

namespace attnjit::attention {

/// Scales and rounds the sums, which it leaves as they are, and stores them in dq.
inline void store_query_sums(const KernelContext& context, const Head& head, const Value& first_query,
                             const tile::RegisterTile& sums, int first_column = 0) {
  context.builder.comment("Scale and round dQ");
  const tile::RegisterTile gradient(sums.team(), sums.layout());
  gradient.assign(sums);
  gradient.scale(ScoreFunction(context).uniform_slope());
  store(StridedTensor(context, TensorId::dq, Access::write)[head].from_column(first_column), first_query,
        convert(gradient, context.variant.dtype));
}

}  // namespace attnjit::attention
