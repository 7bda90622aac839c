// The backward kernels' default tilings, as measured on an H100 or chosen to fit, and the shapes that they can take.
#include <fmt/core.h>

#include "attention/backward.hpp"
#include "plan/kernel_family.hpp"
#include "support/arithmetic.hpp"
#include "tile/layout.hpp"

namespace attnjit::plan {
namespace {

namespace switches = attention::switches;

// Without a transposing read, or the LDS for more keys, each warp gets one square of them.
Tiling preferred_on_cdna(const attention::Variant& variant, const ir::TargetInfo& target) {
  const bool roomy = target.shared_bytes >= 128 * kibibyte;
  const bool paired = variant.head_dim > 128;
  Tiling tiling{.block_m = roomy && variant.head_dim < 128 ? 64 : 32,
                .block_n = roomy                    ? 256
                           : variant.head_dim <= 64 ? 128
                                                    : 64,
                .warps = roomy ? 8 : 4,
                .stages = 2};
  if (paired)
    tiling = {.block_m = roomy ? 32 : 16, .block_n = roomy ? 64 : 32, .warps = tiling.warps, .stages = roomy ? 2 : 1};
  tiling.switches = {{switches::split, variant.deterministic},
                     {switches::paired_warps, paired},
                     {switches::values_in_registers, !paired}};
  if (target.has(ir::Feature::bf16_atomics)) tiling.switches[switches::bf16_atomics] = false;
  return tiling;
}

// The largest tiles need an H100's shared memory, and fit its registers with none to spare.
Tiling preferred_cooperative(const Request& request, const ir::TargetInfo& target) {
  const attention::Variant& variant = request.variant;
  const auto tiling = [&](int block_m, int block_n, int warps, bool paired) {
    return Tiling{ScheduleKind::cooperative,
                  block_m,
                  block_n,
                  warps,
                  2,
                  {{switches::split, variant.deterministic}, {switches::paired_warps, paired}}};
  };
  if (target.vendor == ir::Vendor::amd) return preferred_on_cdna(variant, target);
  const bool modest = target.shared_bytes < 128 * kibibyte || variant.strides == Strides::any;
  if (variant.head_dim <= 64) return tiling(32, variant.strides == Strides::any ? 64 : 128, 4, false);
  if (modest && variant.head_dim <= 128) return tiling(32, 64, 4, true);
  if (modest) return tiling(variant.head_dim == 256 ? 16 : 32, 32, 4, true);
  const bool halved = !target.has(ir::Feature::warpgroups) && variant.head_dim > 96;
  return tiling(halved ? 32 : 64, variant.head_dim <= 128 ? 128 : 64, 8, true);
}

// Split costs seven matmuls for five, but saves the traffic of dQ's float32 sums. That wins where a tile has only 64
// keys to spread each add over, and where rows are so short that clearing and converting the sums counts.
Tiling preferred_specialised(const Request& request, const ir::TargetInfo& /*target*/) {
  const attention::Variant& variant = request.variant;
  const bool paired = variant.head_dim > 128;
  const bool split = variant.deterministic || paired || (variant.mask.causal && request.length == Length::short_rows);
  return {.kind = ScheduleKind::specialised,
          .block_m = variant.head_dim <= 64 ? 128 : 64,
          .block_n = paired ? 64 : 128,
          .warps = 8,
          .stages = 2,
          .switches = {{switches::split, split},
                       {switches::paired_warps, paired},
                       {switches::overlap_tiles, variant.head_dim <= (split ? 192 : 96)}}};
}

std::optional<std::string> objection(const attention::Variant& variant, const Tiling& tiling) {
  const int together = tiling.kind == ScheduleKind::specialised ? ir::warps_per_warpgroup : 1;
  const int halves = tiling.uses(switches::paired_warps) ? 2 : 1;
  if (variant.deterministic && !tiling.uses(switches::split)) return "a deterministic backward needs split=on";
  if (tiling.uses(switches::bf16_atomics) && (tiling.uses(switches::split) || variant.dtype != DType::bf16)) {
    return "bf16-atomics needs bf16 tensors and split=off";
  }
  if (tiling.uses(switches::values_in_registers) && halves == 2) return "values-in-registers needs paired-warps=off";
  if (tiling.warps % (halves * together) != 0)
    return fmt::format("paired-warps needs a multiple of {} warps", 2 * together);
  if (tiling.block_n % (tile::square * tiling.warps / halves) != 0) {
    return fmt::format("block_n {} is no multiple of {} keys for each of {} warps", tiling.block_n, tile::square,
                       tiling.warps / halves);
  }
  if (tiling.block_m > 256) return fmt::format("block_m is {}; backward takes at most 256", tiling.block_m);
  if (!tiling.uses(switches::split) && attention::query_gradient_groups(variant, tiling) == 0) {
    return fmt::format("{} warps can't share out the {}x{} tile of dQ", tiling.warps, tiling.block_m, variant.head_dim);
  }
  return std::nullopt;
}

}  // namespace

const KernelFamily& backward_family(ScheduleKind kind) {
  static constexpr KernelFamily cooperative{preferred_cooperative, objection, attention::backward_budget,
                                            attention::build_backward};
  static constexpr KernelFamily specialised{preferred_specialised, objection, attention::backward_budget,
                                            attention::build_backward};
  return kind == ScheduleKind::cooperative ? cooperative : specialised;
}

}  // namespace attnjit::plan
