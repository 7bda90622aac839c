// The problems that the latent backward can take, and its one tiling.
#include "attention/backward/latent/family.hpp"

#include "attention/backward/common/backward.hpp"
#include "attention/backward/latent/kernel.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using namespace latent;

Objection obstacle(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  if (!variant.values_in_keys || variant.key_width < body_width)
    return "it needs a v of over 384 columns that is a view of k, and either key_indices or a dv that is a view of dk";
  if (!target.has(ir::Feature::wgmma)) return fmt::format("{} has no wgmma", target.name);
  if (size_of(variant.dtype) != 2) return "it needs tensors in f16 or bf16";
  if (!variant.is_aligned(TensorId::k))
    return "the rows of k must be contiguous, and start and end at multiples of 16 bytes";
  if (variant.has_tensor_gradients()) return "it can't give the gradient of a bias or of a function's tensor";
  return std::nullopt;
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  Tiling tiling{backward_block, backward_block, backward_warps, 1, problem.variant.key_width};
  tiling.switches = {Pass::backward, ScheduleKind::latent, target, {}};
  return {tiling, "Q, dO and one block of keys fill the shared memory"};
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.block_m == backward_block && tiling.block_n == backward_block && tiling.warps == backward_warps &&
      tiling.stages == 1 && tiling.block_d == variant.key_width)
    return std::nullopt;
  return "the latent backward takes only a block_m and a block_n of 64, 8 warps, 1 stage and no slices";
}

// A thread has its share of dQ, and of two pieces of dK.
Budget budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return {.shared_bytes = backward_bytes(variant),
          .registers = variant.key_width / 4 + backward_block,
          .register_limit = tile::registers_per_thread(target, tiling.warps)};
}

void build(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  build_backward({program, variant, tiling, {.unit = tile::MatrixUnit::warpgroup}}, build_backward_kernel, nullptr);
}

}  // namespace

constinit const KernelFamily latent_backward{
    .pass = Pass::backward,
    .kind = ScheduleKind::latent,
    .warp_step = ir::warps_per_warpgroup,
    .advantage = "has wgmma, and v is a view of k",
    .is_meant_for = [](const Variant& variant) { return variant.values_in_keys; },
    .obstacle = obstacle,
    .preferred = preferred,
    .objection = objection,
    .budget = budget,
    .build = build,
};

}  // namespace attnjit::attention
