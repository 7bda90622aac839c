#include "attention/backward/common/key_buffers.hpp"

#include "attention/backward/common/backward_pass.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {

using tile::SharedTile;

KeyBuffers::Declaration::Declaration(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling,
                                     const Options& options)
    : options(options),
      bias(options.may_stage_bias ? StagedBias::declare(layout, variant, tiling) : std::nullopt),
      owned(layout, "K and V", {tiling.block_n, variant.key_width - options.held_columns}, variant.dtype,
            (options.holds_values ? 2 : 1) * options.owned_stages, options.key_column_groups),
      streamed(layout, "Q and dO", {tiling.block_m, variant.key_width}, variant.dtype, 2 * tiling.stages),
      score_gradients(layout, "dS", {tiling.block_n, tiling.block_m}, variant.dtype, options.gradient_stages),
      weights(
          layout.add("P", options.weight_stages * tile::register_image_bytes(score_gradients.extent), ir::chunk_bytes)),
      statistics(
          layout.add("statistics", tiling.stages * QueryBlocks::statistics_bytes(tiling.block_m), ir::chunk_bytes)) {}

KeyBuffers::KeyBuffers(const KernelContext& context, const Declaration& declared)
    : bias(context, declared.bias),
      score_extent_(declared.score_gradients.extent),
      owned_(context.builder, declared.owned),
      streamed_(context.builder, declared.streamed),
      score_gradients_(SharedTile::for_transposing(context.builder, declared.score_gradients)),
      weights_(declared.weights.allocate(context.builder)),
      statistics_(declared.statistics.allocate(context.builder)) {}

ir::SharedAddress KeyBuffers::statistics(const Value& stage) const {
  return statistics_ + stage * QueryBlocks::statistics_bytes(score_extent_.column);
}

SharedTile KeyBuffers::score_gradients(const Value& stage) const { return score_gradients_.stage(stage); }

ir::SharedAddress KeyBuffers::weights(const Value& stage) const {
  return weights_ + stage * tile::register_image_bytes(score_extent_);
}

}  // namespace attnjit::attention
