// The split backward's kernel for dQ on Hopper, in persistent blocks that are fed as those of forward are.
#include "attention/backward/common/query_gradient.hpp"
#include "attention/backward/specialised/kernels.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

int pipeline_bytes(const Variant& variant, const Tiling& tiling, int resident_stages) {
  tile::SharedLayout layout;
  const QueryPipeline::Buffers buffers(layout, variant, tiling, {.resident_stages = resident_stages});
  return layout.budget();
}

Tiling query_tiling(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  const int width = variant.key_width;
  const bool lean = !variant.traits.nonlinear && !variant.has_heavy_scores();
  // clang-format off
  Tiling tiling = first_that_applies<Tiling>({
    {variant.has_tensor_gradients(), {128, 32, 8, 2},  "each score has an address and a slope for each gradient"},
    {width <= 128 && lean,           {128, 128, 8, 2}, "S and dP fit the registers"},
    {width <= 128,                   {128, 64, 8, 2},  "the score function takes registers of its own"},
    {!lean,                          {128, 32, 8, 2},  "wide rows and the score function both take registers"},
    {width < 256,                    {128, 64, 8, 2},  "wide rows take more registers"},
    {true,                           {128, 48, 8, 2},  "the widest rows fill the shared memory"},
  }).tiles;
  // clang-format on
  tiling.block_d = of_keys.block_d;
  return fit_query_tiling(tiling, ir::warps_per_warpgroup, target,
                          [&](const Tiling& tried) { return pipeline_bytes(variant, tried, 1); });
}

void emit_queries(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  const bool roomy = pipeline_bytes(context.variant, context.tiling, 2) <= context.program.target().shared_bytes;
  tile::SharedLayout layout;
  const QueryPipeline pipeline(
      context, {layout,
                context.variant,
                context.tiling,
                {.resident_stages = roomy ? 2 : 1, .prefetches_output = outputs.pass.design.queries_prepare}});
  pipeline.run([&](const tile::Team& team) {
    const tile::RingReader resident(pipeline.resident_ring);
    const tile::RingReader keys(pipeline.key_ring);
    const tile::RingReader values(pipeline.value_ring);
    tile::WorkQueue::Reader(pipeline.work).for_each([&](const tile::WorkQueue::Message& message) {
      const QueryTile tile = pipeline.tiles.from_words(message);
      const QueryGradient gradient(context, pipeline.tiles.features, outputs, team, tile);
      const Blocks blocks = pipeline.tiles.key_blocks(tile);
      const Value stage = resident.wait();
      context.builder.repeat(blocks.count, [&](const Value& step) {
        const SharedTile key_tile = pipeline.keys.stage(keys.wait());
        gradient.start_scores(pipeline.resident(0, stage), key_tile);
        gradient.start_weight_gradients(pipeline.resident(1, stage), pipeline.values.stage(values.wait()));
        gradient.accumulate(key_tile, blocks.at(step), pipeline.bias[keys.stage()], [&] {
          values.release();
          resident.give_back(step == blocks.count - 1);
        });
        wait_for_matmuls(team);
        keys.release();
      });
      resident.advance();
      gradient.store();
    });
  });
}

}  // namespace

int specialised_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  return pipeline_bytes(variant, query_tiling(variant, of_keys, target), 1);
}

void build_specialised_queries(const BackwardPass& pass) {
  const Tiling tiling = query_tiling(pass.variant, pass.tiling, pass.program.target());
  KernelContext context = pass.add_kernel("queries", tiling.warps + tile::producer_warps);
  context.tiling = tiling;
  emit_queries(context, {context, pass});
}

}  // namespace attnjit::attention
