// The backward kernels' default tilings, as measured on an H100, and the shapes that they can take.
#include <fmt/core.h>

#include "attention/backward.hpp"
#include "plan/kernel_family.hpp"

namespace attnjit::plan {
namespace {

namespace switches = attention::switches;

constexpr int keys_per_warp = 16;

Tiling preferred_cooperative(const Request& request, const ir::TargetInfo& /*target*/) {
  const int head_dim = request.variant.head_dim;
  const bool paired = head_dim > 128;
  return {.kind = ScheduleKind::cooperative,
          .block_m = 64,
          .block_n = paired ? 64 : 128,
          .warps = 8,
          .stages = 2,
          .switches = {{switches::split, request.variant.deterministic}, {switches::paired_warps, paired}}};
}

Tiling preferred_specialised(const Request& request, const ir::TargetInfo& /*target*/) {
  const int head_dim = request.variant.head_dim;
  const bool paired = head_dim > 128;
  return {.kind = ScheduleKind::specialised,
          .block_m = head_dim <= 64 ? 128 : 64,
          .block_n = paired ? 64 : 128,
          .warps = 8,
          .stages = 2,
          .switches = {{switches::split, request.variant.deterministic || paired},
                       {switches::paired_warps, paired},
                       {switches::early_dv, head_dim > 64 && !paired},
                       {switches::overlap_tiles, head_dim <= 96}}};
}

std::optional<std::string> objection(const attention::Variant& variant, const Tiling& tiling) {
  const int together = tiling.kind == ScheduleKind::specialised ? ir::warps_per_warpgroup : 1;
  const int halves = tiling.uses(switches::paired_warps) ? 2 : 1;
  if (variant.deterministic && !tiling.uses(switches::split)) return "a deterministic backward needs split=on";
  if (halves == 2 && tiling.uses(switches::early_dv)) return "early-dv has no meaning with paired-warps";
  if (tiling.warps % (halves * together) != 0)
    return fmt::format("paired-warps needs a multiple of {} warps", 2 * together);
  if (tiling.block_n % (keys_per_warp * tiling.warps / halves) != 0) {
    return fmt::format("block_n {} is no multiple of {} keys for each of {} warps", tiling.block_n, keys_per_warp,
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
