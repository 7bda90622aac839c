#include "attention/backward/common/key_buffers.hpp"

#include "attention/backward/common/backward.hpp"
#include "attention/backward/common/backward_pass.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

// Warpgroups that share out dQ's columns each take whole slabs of K.
int key_column_groups(const KernelContext& context) {
  const bool shared_out = context.tiling.kind == ScheduleKind::specialised && !context.tiling.uses(switches::split);
  return shared_out ? query_gradient_groups(context.variant, context.tiling) : 1;
}

}  // namespace

KeyBuffers::Plan::Plan(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
    : owned_stages(tiling.uses(switches::overlap_tiles) ? 2 : 1),
      owned_sides(tiling.uses(switches::values_in_registers) ? 1 : 2),
      gradient_stages(tiling.uses(switches::split) ? 0 : 2),
      weight_stages(tiling.uses(switches::paired_warps) ? 1 : 0) {
  const bool specialised = tiling.kind == ScheduleKind::specialised;
  const tile::Offset scores{tiling.block_n, tiling.block_m};
  const int gradient_bytes = SharedTile::bytes(scores, variant.dtype);
  const int weight_bytes = tile::register_image_bytes(scores);
  const int barriers = specialised ? 512 : 0;
  bytes = SharedTile::bytes(
              {owned_sides * owned_stages * tiling.block_n + 2 * tiling.stages * tiling.block_m, variant.key_width},
              variant.dtype) +
          tiling.stages * StagedBias::bytes(variant, tiling) + gradient_stages * gradient_bytes +
          weight_stages * weight_bytes + tiling.stages * QueryBlocks::statistics_bytes(tiling.block_m) + barriers;

  // One more stage lets warpgroups drift further apart, and so fill each other's gaps.
  const auto add_stage = [&](int& stages, int stage_bytes) {
    if (!specialised || stages == 0 || bytes + stage_bytes > target.shared_bytes) return;
    ++stages;
    bytes += stage_bytes;
  };
  add_stage(gradient_stages, gradient_bytes);
  add_stage(weight_stages, weight_bytes);
}

KeyBuffers::KeyBuffers(const KernelContext& context)
    : plan(context.variant, context.tiling, context.program.target()),
      bias(context),
      score_extent_{context.tiling.block_n, context.tiling.block_m},
      owned_(context.builder, "K and V", {context.tiling.block_n, context.variant.key_width}, context.variant.dtype,
             plan.owned_sides * plan.owned_stages, key_column_groups(context)),
      streamed_(context.builder, "Q and dO", {context.tiling.block_m, context.variant.key_width}, context.variant.dtype,
                2 * context.tiling.stages),
      score_gradients_(context.builder, "dS", score_extent_, context.variant.dtype, plan.gradient_stages),
      weights_(context.builder.shared_buffer("P", plan.weight_stages * tile::register_image_bytes(score_extent_),
                                             ir::chunk_bytes)),
      statistics_(context.builder.shared_buffer(
          "statistics", context.tiling.stages * QueryBlocks::statistics_bytes(context.tiling.block_m),
          ir::chunk_bytes)) {}

ir::SharedAddress KeyBuffers::statistics(const Value& stage) const {
  return statistics_ + stage * QueryBlocks::statistics_bytes(score_extent_.column);
}

SharedTile KeyBuffers::score_gradients(const Value& stage) const { return score_gradients_.stage(stage); }

ir::SharedAddress KeyBuffers::weights(const Value& stage) const {
  return weights_ + stage * tile::register_image_bytes(score_extent_);
}

}  // namespace attnjit::attention
