// The defaults of the tensor-memory forward, and the tilings that it can take. They follow from the sizes of the
// memories and from ptxas's reports, and not from timings.
#include "attention/forward/tensor_memory/family.hpp"

#include <fmt/core.h>

#include "attention/forward/common/forward_tiles.hpp"
#include "attention/forward/tensor_memory/kernel.hpp"
#include "attention/queries/query_pipeline.hpp"

namespace attnjit::attention {
namespace {

DefaultRow<ForwardTiles> default_tiles(const Variant& variant) {
  const bool is_heavy = variant.has_heavy_scores() || !variant.score_function.empty() || variant.traits.listed;
  // clang-format off
  return first_that_applies<ForwardTiles>({
    {variant.key_width > 192,            {128, 64, 4, 2},  "very wide rows leave shared memory for one strip"},
    {is_heavy,                           {256, 64, 8, 2},  "the work for each score takes registers"},
    {variant.kv_dtype != variant.dtype,  {256, 64, 8, 2},  "keys that are widened take memory twice"},
    {variant.key_width > 128,            {256, 96, 8, 2},  "wide keys fill the shared memory"},
    {true,                               {256, 128, 8, 2}, "two strips fill the tensor memory"},
  });
  // clang-format on
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const auto [applies, tiles, reason] = default_tiles(variant);
  Tiling tiling{tiles.block_m, tiles.block_n, tiles.warps, tiles.stages, widest_slice(variant, 128)};
  tiling.in_tensor_memory = true;
  tiling.switches = {Pass::forward,
                     ScheduleKind::tensor_memory,
                     target,
                     {{Switch::polynomial_exp, !target.has(ir::Feature::fast_exponentials) && variant.key_width <= 128},
                      {Switch::dynamic_order, variant.traits.listed}}};
  Dealing(problem).apply(tiling);
  return {tiling, reason};
}

Objection reservation(const Problem& problem) {
  const Variant& variant = problem.variant;
  if (suits_small_tiles(problem) || problem.decode != Decode{})
    return "so few queries don't fill the rows of tensor memory";
  if (variant.value_width > 128 || variant.key_width > 192)
    return "such wide rows leave tensor memory no room to overlap";
  if (variant.has(TensorId::bias) || variant.has(TensorId::mask))
    return "in tensor memory a lane has a whole row, so it would read a bias or a mask tensor slowly";
  if (variant.batch_invariant) return "batch invariance needs one schedule for decode and prefill";
  return std::nullopt;
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (Objection common = forward_objection(variant, tiling)) return common;
  if (tiling.block_m != tiling.warps * rows_per_warp(tile::MatrixUnit::tensor_memory) || tiling.block_m > 256)
    return "the tensor-memory schedule takes a block_m of 128 on 4 warps, or of 256 on 8";
  if (const int columns = tensor_memory_forward_columns(tiling); columns > ir::tensor_columns)
    return fmt::format("the tiles need {} columns of tensor memory; there are {}", columns, ir::tensor_columns);
  if (tiling.uses(Switch::paired_blocks) &&
      (!QueryPipeline::suits_clusters(variant, tiling) || tiling.block_n % 32 != 0 || tiling.block_d % 64 != 0)) {
    return "paired-blocks needs a multiple of 32 for block_n and of 64 for block_d, and can't have pages, keys that "
           "are widened, a list of blocks or work-items";
  }
  return std::nullopt;
}

}  // namespace

constinit const KernelFamily tensor_memory_forward{
    .pass = Pass::forward,
    .kind = ScheduleKind::tensor_memory,
    .warp_step = ir::warps_per_warpgroup,
    .fp8_matmul = ir::Feature::fp8,
    .is_proved = false,
    .advantage = "has tensor memory, and the strides suit TMA",
    .meant_for = ir::Feature::tensor_memory,
    .obstacle = QueryPipeline::obstacle_to_tensor_memory,
    .reservation = reservation,
    .preferred = preferred,
    .objection = objection,
    .budget = tensor_memory_forward_budget,
    .build = build_tensor_memory_forward,
};

}  // namespace attnjit::attention
