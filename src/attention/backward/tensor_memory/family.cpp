// The defaults of the tensor-memory backward, and the tilings that it can take. They follow from the sizes of the
// memories and from ptxas's reports, and not from timings.
#include "attention/backward/tensor_memory/family.hpp"

#include <fmt/core.h>

#include "attention/backward/common/backward.hpp"
#include "attention/backward/tensor_memory/kernel.hpp"
#include "attention/backward/tensor_memory/pipeline.hpp"
#include "attention/queries/query_pipeline.hpp"

namespace attnjit::attention {
namespace {

constexpr int computing_warps = 2 * ir::warps_per_warpgroup;

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const bool is_lean = variant.has_lean_scores() && variant.score_function.empty() && !variant.traits.listed;
  // clang-format off
  auto [applies, tiling, reason] = first_that_applies<Tiling>({
    {variant.key_width > 128, {64, 128, 8, 2},  "dK and dV leave tensor memory for only 64 queries"},
    {!is_lean,                {64, 128, 8, 2},  "the work for each score takes registers"},
    {true,                    {128, 128, 8, 2}, "the products fill the tensor memory"},
  });
  // clang-format on
  tiling.block_d = variant.value_width;
  tiling.in_tensor_memory = true;
  tiling.switches = {Pass::backward, ScheduleKind::tensor_memory, target, {}};
  return {tiling, reason};
}

Objection obstacle(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  if (Objection common = QueryPipeline::obstacle_to_tensor_memory(problem, target)) return common;
  if (variant.joined_gradients) return "the tensor-memory backward takes no dv that is a view of dk";
  if (variant.has(TensorId::dbias)) return "the tensor-memory backward gives no gradient of a bias";
  if (const Objection reason = why_split(variant, variant.key_width))
    return *reason + " needs a kernel for dQ, which the tensor-memory backward lacks";
  if (GradientColumns(variant, {.block_m = 64}).total > ir::tensor_columns)
    return "dK and dV of such wide rows leave no tensor memory for the scores";
  return std::nullopt;
}

Objection reservation(const Problem& problem) {
  if (suits_single_tile(problem) || saves_workspace(problem)) return "such short sequences don't fill tensor memory";
  if (problem.variant.has(TensorId::bias) || problem.variant.has(TensorId::mask))
    return "with a bias or a mask tensor, the tensor-memory backward has too few registers";
  return std::nullopt;
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.block_n != ir::tensor_rows || tiling.warps != computing_warps || tiling.stages < 2 ||
      (tiling.block_m != 64 && tiling.block_m != 128) || tiling.block_d != variant.value_width) {
    return "the tensor-memory backward takes 64 or 128 queries and 128 keys on 8 warps, with at least 2 stages and no "
           "slices";
  }
  if (const int columns = GradientColumns(variant, tiling).total; columns > ir::tensor_columns)
    return fmt::format("the tiles need {} columns of tensor memory; there are {}", columns, ir::tensor_columns);
  return std::nullopt;
}

// Every tiling that has no objection fits the registers.
Budget budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& /*target*/) {
  return {.shared_bytes = KeyPipeline::Buffers(variant, tiling).layout.budget()};
}

void build(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  build_backward({program, variant, tiling, {.unit = tile::MatrixUnit::tensor_memory}}, nullptr,
                 build_tensor_memory_keys);
}

}  // namespace

constinit const KernelFamily tensor_memory_backward{
    .pass = Pass::backward,
    .kind = ScheduleKind::tensor_memory,
    .warp_step = ir::warps_per_warpgroup,
    .is_proved = false,
    .advantage = "has tensor memory, and the strides suit TMA",
    .meant_for = ir::Feature::tensor_memory,
    .obstacle = obstacle,
    .reservation = reservation,
    .preferred = preferred,
    .objection = objection,
    .budget = budget,
    .build = build,
};

}  // namespace attnjit::attention
