// The forward kernels' default tilings, as measured on an H100 or chosen to fit, and the shapes that they can take.
#include <algorithm>

#include <fmt/core.h>

#include "attention/forward.hpp"
#include "plan/kernel_family.hpp"
#include "tile/layout.hpp"

namespace attnjit::plan {
namespace {

namespace switches = attention::switches;

// Wider tiles at head dims 64 and 128 are up to 7% faster, but ptxas spills a few registers in their loops.
Tiling preferred_cooperative(const Request& request, const ir::TargetInfo& target) {
  const int head_dim = request.variant.head_dim;
  Tiling tiling{ScheduleKind::cooperative, 128, 64, 4, 2, {{switches::query_in_registers, false}}};
  if (target.vendor == ir::Vendor::amd) {
    return {tiling.kind, head_dim <= 128 ? 256 : 128,           head_dim <= 128 ? 64 : 32, 8,
            2,           {{switches::query_in_registers, true}}};
  }
  if (head_dim <= 64) {
    tiling.block_n = 96;
    tiling.stages = 1;
  }
  if (head_dim == 128) tiling.block_n = 32;
  if (head_dim > 128 || request.variant.strides == Strides::any) {
    tiling.block_m = 64;
    tiling.block_n = 64;
    tiling.stages = 1;
  }
  return tiling;
}

Tiling preferred_specialised(const Request& request, const ir::TargetInfo& /*target*/) {
  const int head_dim = request.variant.head_dim;
  const bool long_rows = request.length == Length::long_rows;
  Tiling tiling{.kind = ScheduleKind::specialised, .block_m = 128, .block_n = 128, .warps = 8, .stages = 2};
  if (head_dim <= 96) tiling.block_m = 192;
  if (head_dim == 96) tiling.block_n = 96;
  if (head_dim >= 192) tiling.block_n = 64;
  tiling.warps = tiling.block_m / tile::square;
  tiling.switches = {{switches::query_in_registers, head_dim == 128},
                     {switches::overlap_tiles, head_dim <= 192},
                     {switches::ping_pong, head_dim != 128 || !long_rows}};
  return tiling;
}

std::optional<std::string> objection(const attention::Variant& /*variant*/, const Tiling& tiling) {
  if (tiling.block_m % (tile::square * tiling.warps) != 0) {
    return fmt::format("block_m {} is no multiple of {} rows for each of {} warps", tiling.block_m, tile::square,
                       tiling.warps);
  }
  if (tiling.uses(switches::ping_pong) && tiling.warps == ir::warps_per_warpgroup) {
    return "ping-pong needs at least 8 warps";
  }
  return std::nullopt;
}

}  // namespace

const KernelFamily& forward_family(ScheduleKind kind) {
  static constexpr KernelFamily cooperative{preferred_cooperative, objection, attention::cooperative_forward_budget,
                                            attention::build_cooperative_forward};
  static constexpr KernelFamily specialised{preferred_specialised, objection, attention::specialised_forward_budget,
                                            attention::build_specialised_forward};
  return kind == ScheduleKind::cooperative ? cooperative : specialised;
}

}  // namespace attnjit::plan
