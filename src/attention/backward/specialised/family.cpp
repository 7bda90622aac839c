// The defaults of the specialised backward, as measured on an H100, and the tilings that it can take.
#include "attention/backward/specialised/family.hpp"

#include "attention/backward/common/backward.hpp"
#include "attention/backward/common/key_state.hpp"
#include "attention/backward/specialised/kernels.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

DefaultRow<Tiling> default_tiles(const Variant& variant) {
  const int width = variant.key_width;
  const bool lean = !variant.has_heavy_scores() && !variant.traits.nonlinear;
  // clang-format off
  return first_that_applies<Tiling>({
    {width > 384,         {16, 64, 8, 2},   "the widest rows fill the shared memory"},
    {width > 256,         {32, 64, 8, 2},   "very wide rows fill the shared memory"},
    {width > 128,         {64, 64, 8, 2},   "dK and dV of wide rows take a warpgroup each"},
    {width > 64 || !lean, {64, 128, 8, 2},  "dK, dV and the scores take all the registers"},
    {true,                {128, 128, 8, 2}, "narrow rows leave registers for more queries"},
  });
  // clang-format on
}

// The split pass costs seven matmuls for five, but saves the traffic of dQ's float32 sums. That wins where a tile has
// only 64 keys to spread each addition over, and where rows are so short that clearing and converting the sums counts.
Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  auto [applies, tiling, reason] = default_tiles(variant);
  tiling.block_m = queries_per_block(problem, tiling.block_m);
  tiling.block_d = widest_slice(variant, 256);

  const int width = variant.key_width;
  const bool paired = width > 128;
  const bool short_walks = (variant.causal || !variant.mask_function.empty()) && problem.length == Length::short_rows;
  const bool split = why_split(variant, tiling.block_d) || paired || saves_workspace(problem) || short_walks;
  tiling.switches = {Pass::backward,
                     ScheduleKind::specialised,
                     target,
                     {{Switch::split, split},
                      {Switch::paired_warps, paired},
                      {Switch::fused_prepare, split && width < 256},
                      {Switch::dynamic_order, variant.has_short_walks() || !variant.is_uneven()},
                      {Switch::overlap_tiles, width <= (split ? 192 : 96)}}};
  return {tiling, reason};
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  const bool lacks_kernel = tiling.uses(Switch::fused_prepare) && !tiling.uses(Switch::split);
  return backward_objection(variant, tiling, tile::MatrixUnit::warpgroup,
                            lacks_kernel ? "fused-prepare needs split=on" : Objection());
}

Budget budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  int bytes = specialised_keys_bytes(variant, tiling, target);
  if (tiling.uses(Switch::split) && bytes <= target.shared_bytes)
    bytes = std::max(bytes, specialised_queries_bytes(variant, tiling, target));
  return {.shared_bytes = bytes,
          .registers = KeyState::registers(variant, tiling, target, false),
          .register_limit = tile::registers_per_consumer(target, tiling.warps)};
}

void build(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  const BackwardDesign design{.unit = tile::MatrixUnit::warpgroup,
                              .queries_prepare = tiling.uses(Switch::fused_prepare)};
  build_backward({program, variant, tiling, design}, build_specialised_queries, build_specialised_keys);
}

}  // namespace

constinit const KernelFamily specialised_backward{
    .pass = Pass::backward,
    .kind = ScheduleKind::specialised,
    .warp_step = ir::warps_per_warpgroup,
    .stages_bias = true,
    .advantage = QueryPipeline::advantage,
    .obstacle = QueryPipeline::obstacle,
    .preferred = preferred,
    .objection = objection,
    .budget = budget,
    .build = build,
};

}  // namespace attnjit::attention
