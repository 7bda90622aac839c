// The backward kernels' default tilings, as measured on an H100 or chosen to fit, and the shapes that they can take.
#include <algorithm>

#include <fmt/core.h>

#include "attention/backward/common/backward.hpp"
#include "schedule/kernel_family.hpp"
#include "support/arithmetic.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::detail {
namespace {

namespace switches = attention::switches;

// dQ's kernel is also the one for the gradients of the score function's tensors.
std::optional<std::string> why_split(const attention::Variant& variant, int block_d) {
  if (variant.deterministic) return "a deterministic backward";
  if (variant.has_tensor_gradients()) return "the gradient of a bias or of a function's tensor";
  if (block_d < variant.key_width) return "cutting the head dim into slices";
  return std::nullopt;
}

// The workspace has whole blocks of queries, which very short sequences leave mostly empty. They get small blocks, and
// the split pass, which keeps no sums of dQ. Anyone who chooses some of the schedule gets the usual defaults for the
// rest.
bool saves_workspace(const Request& request) {
  return request.short_sequences && request.schedule == Schedule{.kind = request.schedule.kind};
}

int queries_per_block(const Request& request, int usual) {
  return saves_workspace(request) ? std::min(usual, 32) : usual;
}

struct Tiles {
  int block_m;
  int block_n;
  int warps;
  bool paired = false;
  int stages = 2;
};

// Without a transposing read, or the LDS for more keys, each warp gets one square of them.
Tiles tiles_on_cdna(const attention::Variant& variant, const ir::TargetInfo& target) {
  const bool roomy = target.shared_bytes >= 128 * kibibyte;
  const int row_bytes = variant.key_width * size_of(variant.dtype);
  if (row_bytes > 512) return {16, 64, 4, false, 1};
  if (row_bytes > 256) return roomy ? Tiles{32, 64, 8, true} : Tiles{16, 32, 4, true, 1};
  if (!roomy) return {32, row_bytes <= 128 ? 128 : 64, 4};
  if (variant.has_heavy_scores() || variant.traits.nonlinear) return {32, 128, 8};
  return {row_bytes < 256 ? 64 : 32, 256, 8};
}

// The largest tiles need an H100's shared memory, and fit its registers with none to spare.
Tiles tiles_on_nvidia(const attention::Variant& variant, const ir::TargetInfo& target) {
  const int width = variant.key_width;
  const auto is_aligned = [&](const char* tensor) { return variant.is_aligned(tensor); };
  const bool is_float = variant.dtype == DType::f32;
  const bool lean = !is_float && !variant.has_heavy_scores() && !variant.traits.nonlinear &&
                    std::ranges::all_of(std::array{"q", "k", "v", "do"}, is_aligned);
  const bool modest = target.shared_bytes < 128 * kibibyte || !lean || width > 256;
  if (width <= 64) return {32, lean ? 128 : 64, 4};
  if (modest && width <= 128) return {32, 64, is_float ? 8 : 4, true};
  if (modest) return {width >= 256 || is_float ? 16 : 32, 32, 4, true};
  const bool halved = !target.has(ir::Feature::tma) && width > 96;
  return {halved ? 32 : 64, width <= 128 ? 128 : 64, 8, true};
}

Tiling cooperative_backward_default(const Request& request, const ir::TargetInfo& target) {
  const attention::Variant& variant = request.variant;
  const bool cdna = target.vendor == ir::Vendor::amd;
  const Tiles tiles = (cdna ? tiles_on_cdna : tiles_on_nvidia)(variant, target);
  Tiling tiling{.block_m = queries_per_block(request, tiles.block_m),
                .block_n = tiles.block_n,
                .warps = tiles.warps,
                .stages = tiles.stages,
                .block_d = widest_slice(variant, cdna && variant.key_width * size_of(variant.dtype) > 512 ? 128 : 256)};
  tiling.switches = {{switches::split, why_split(variant, tiling.block_d) || saves_workspace(request)},
                     {switches::paired_warps, tiles.paired}};
  if (cdna) tiling.switches[switches::values_in_registers] = !tiles.paired;
  if (target.has(ir::Feature::bf16_atomics)) tiling.switches[switches::bf16_atomics] = false;
  return tiling;
}

// Split costs seven matmuls for five, but saves the traffic of dQ's float32 sums. That wins where a tile has only 64
// keys to spread each add over, and where rows are so short that clearing and converting the sums counts.
Tiling specialised_backward_default(const Request& request, const ir::TargetInfo& /*target*/) {
  const attention::Variant& variant = request.variant;
  const int width = variant.key_width;
  const int block_d = widest_slice(variant, 256);
  const bool paired = width > 128;
  const bool split = why_split(variant, block_d) || paired || saves_workspace(request) ||
                     ((variant.causal || !variant.mask_function.empty()) && request.length == Length::short_rows);
  const bool lean = !variant.has_heavy_scores() && !variant.traits.nonlinear;
  int block_m = width <= 64 && lean ? 128 : 64;
  if (width > 256) block_m = width <= 384 ? 32 : 16;
  return {.kind = ScheduleKind::specialised,
          .block_m = queries_per_block(request, block_m),
          .block_n = paired ? 64 : 128,
          .warps = 8,
          .stages = 2,
          .switches = {{switches::split, split},
                       {switches::paired_warps, paired},
                       {switches::fused_prepare, split && width < 256},
                       {switches::dynamic_order, variant.has_short_walks() || !variant.is_uneven()},
                       {switches::overlap_tiles, width <= (split ? 192 : 96)}},
          .block_d = block_d};
}

std::optional<std::string> backward_objection(const attention::Variant& variant, const Tiling& tiling) {
  const int together = tiling.kind == ScheduleKind::specialised ? ir::warps_per_warpgroup : 1;
  const int halves = tiling.uses(switches::paired_warps) ? 2 : 1;
  if (const auto reason = why_split(variant, tiling.block_d); reason && !tiling.uses(switches::split))
    return *reason + " needs split=on";
  if (tiling.uses(switches::bf16_atomics) && (tiling.uses(switches::split) || variant.dtype != DType::bf16)) {
    return "bf16-atomics needs bf16 tensors and split=off";
  }
  if (tiling.uses(switches::fused_prepare) && !tiling.uses(switches::split)) return "fused-prepare needs split=on";
  if (tiling.uses(switches::values_in_registers) && halves == 2) return "values-in-registers needs paired-warps=off";
  if (tiling.warps % (halves * together) != 0)
    return fmt::format("paired-warps needs a multiple of {} warps", 2 * together);
  if (tiling.block_n % (tile::square * tiling.warps / halves) != 0) {
    return fmt::format("block_n {} is no multiple of {} keys for each of {} warps", tiling.block_n, tile::square,
                       tiling.warps / halves);
  }
  if (tiling.block_m > 256) return fmt::format("block_m is {}; backward takes at most 256", tiling.block_m);
  if (!tiling.uses(switches::split) && attention::query_gradient_groups(variant, tiling) == 0) {
    return fmt::format("{} warps can't share out the {}x{} tile of dQ", tiling.warps, tiling.block_m,
                       variant.key_width);
  }
  return std::nullopt;
}

}  // namespace

const KernelFamily& backward_family(ScheduleKind kind) {
  static constexpr KernelFamily cooperative{cooperative_backward_default, backward_objection,
                                            attention::backward_budget, attention::build_backward};
  static constexpr KernelFamily specialised{specialised_backward_default, backward_objection,
                                            attention::backward_budget, attention::build_backward};
  return kind == ScheduleKind::cooperative ? cooperative : specialised;
}

}  // namespace attnjit::detail
