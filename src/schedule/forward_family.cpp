// The forward kernels' default tilings, as measured on an H100 or chosen to fit, and the shapes that they can take.
#include <algorithm>

#include <fmt/core.h>

#include "attention/forward/common/forward.hpp"
#include "attention/scores/staged_bias.hpp"
#include "schedule/kernel_family.hpp"
#include "support/arithmetic.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::detail {
namespace {

namespace switches = attention::switches;

bool streams_aligned(const attention::Variant& variant) { return variant.is_aligned("k") && variant.is_aligned("v"); }

// Wider tiles at head dims 64 and 128 are up to 7% faster, but ptxas spills a few registers in their loops.
Tiling cooperative_tiles(const attention::Variant& variant, const ir::TargetInfo& target) {
  const int width = std::max(variant.key_width, variant.value_width);
  const auto tiling = [&](int block_m, int block_n, int warps, int stages) {
    return Tiling{ScheduleKind::cooperative,
                  block_m,
                  block_n,
                  warps,
                  stages,
                  {{switches::query_in_registers, target.vendor == ir::Vendor::amd}}};
  };
  const int row_bytes = width * size_of(variant.dtype);
  if (target.vendor == ir::Vendor::amd) {
    return row_bytes <= 256 && !variant.has_heavy_scores() ? tiling(256, 64, 8, 2)
                                                           : tiling(128, row_bytes <= 512 ? 32 : 16, 8, 2);
  }
  if (variant.dtype == DType::f32) return tiling(width <= 128 ? 128 : 64, 32, 4, 1);
  if (width > 256 || variant.has_heavy_scores()) return tiling(64, 32, 4, width <= 128 ? 2 : 1);
  if (width > 128 || !variant.is_aligned("q") || !streams_aligned(variant)) return tiling(64, 64, 4, 1);
  if (width <= 64) return tiling(128, 96, 4, 1);
  // At head dim 96, 64 keys take every register, and for sm_100 ptxas needs two more.
  return tiling(128, width == 128 || target.name == "sm_100" ? 32 : 64, 4, 2);
}

// Small blocks, of which a multiprocessor holds many, each with its own stream of keys.
Tiling decode_tiles(const Request& request) {
  const attention::Variant& variant = request.variant;
  const int width = std::max(variant.key_width, variant.value_width);
  const int rows = request.decode.rows;
  return {.block_m = rows,
          .block_n = 32,
          .warps = rows / tile::square,
          .stages = rows > tile::square || (request.decode.few_keys && !is_fp8(variant.kv_dtype)) ? 2 : 1,
          .switches = {{switches::query_in_registers, width <= 128}},
          .splits = 0,
          .block_h = variant.keeps_heads_apart() ? 1 : request.decode.heads};
}

// Lists of blocks and tables of tiles come from the kernel before, and aren't clamped.
bool can_prefetch_early(const attention::Variant& variant) {
  return streams_aligned(variant) && variant.is_aligned("q") && !variant.traits.listed && !variant.has("cu_seqlens_q");
}

Tiling cooperative_forward_default(const Request& request, const ir::TargetInfo& target) {
  const attention::Variant& variant = request.variant;
  Tiling tiling = request.decode == Decode{} ? cooperative_tiles(variant, target) : decode_tiles(request);
  const bool cramped = target.shared_bytes < 128 * kibibyte && variant.key_width * size_of(variant.dtype) > 1024;
  tiling.block_d = widest_slice(variant, cramped ? 128 : 256);
  if (!target.has(ir::Feature::early_start)) return tiling;
  const bool reads_once = request.decode.rows == tile::square && tiling.block_h == request.decode.heads &&
                          tiling.block_d == variant.value_width;
  tiling.switches[switches::evict_first] = reads_once && streams_aligned(variant);
  tiling.switches[switches::prefetch_early] = reads_once && can_prefetch_early(variant);
  return tiling;
}

bool can_fix_references(const attention::Variant& variant) {
  return !is_fp8(variant.dtype) && !variant.batch_invariant;
}

Tiling specialised_tiles(const attention::Variant& variant) {
  const int width = std::max(variant.key_width, variant.value_width);
  const bool heavy = variant.has_heavy_scores();
  const bool gathers =
      variant.has("mask") || (variant.has("bias") && !attention::StagedBias::suits(variant, ScheduleKind::specialised));
  Tiling tiling{.kind = ScheduleKind::specialised,
                .block_m = 128,
                .block_n = 128,
                .warps = 8,
                .stages = 2,
                .block_d = widest_slice(variant, 256)};
  if (width <= 96 && !heavy) tiling.block_m = 192;
  if (width == 64 && variant.causal && !heavy && !gathers && size_of(variant.dtype) == 2) tiling.stages = 3;
  if (width == 96 && !heavy) tiling.block_n = 96;
  if (variant.value_width > 128 || width > 192 || gathers) tiling.block_n = 64;
  if (is_fp8(variant.dtype) && width >= 128 && !heavy) tiling.block_n = width == 128 ? 192 : 96;
  if (width > 256 || (tiling.block_d > 192 && gathers)) tiling.block_n = 32;
  tiling.warps = tiling.block_m / tile::square;
  return tiling;
}

Tiling specialised_forward_default(const Request& request, const ir::TargetInfo& /*target*/) {
  const attention::Variant& variant = request.variant;
  const int width = std::max(variant.key_width, variant.value_width);
  const bool long_rows = request.length == Length::long_rows;
  const bool heavy = variant.has_heavy_scores();
  const bool changes_scores = variant.softcap || variant.has("alibi_slopes") || !variant.score_function.empty();
  Tiling tiling = specialised_tiles(variant);
  tiling.switches = {{switches::query_in_registers, width == 128 && !heavy},
                     {switches::overlap_tiles, width <= 192 && !variant.has("bias")},
                     {switches::ping_pong, width != 128 || !long_rows || heavy || changes_scores},
                     {switches::softmax_turns, false},
                     {switches::overlap_softmax, !is_fp8(variant.dtype) || width == 128},
                     {switches::skip_hidden, variant.causal && tiling.block_m > tiling.block_n},
                     {switches::fixed_reference, can_fix_references(variant) && width < 256 && !changes_scores &&
                                                     !heavy && !variant.traits.listed},
                     {switches::dynamic_order, variant.traits.listed}};
  if (tiling.uses(switches::fixed_reference) && width == 128 && long_rows)
    tiling.switches[switches::softmax_turns] = true;
  if (is_fp8(variant.dtype) && width == 128) {
    tiling.switches[switches::softmax_turns] = true;
    tiling.switches[switches::ping_pong] = tiling.switches[switches::overlap_tiles] = false;
  }
  return tiling;
}

std::optional<std::string> switch_objection(const attention::Variant& variant, const Tiling& tiling) {
  if (tiling.uses(switches::evict_first) && !streams_aligned(variant)) return "evict-first needs aligned k and v";
  if (tiling.uses(switches::prefetch_early) && (!can_prefetch_early(variant) || !tiling.uses(switches::start_early)))
    return "prefetch-early needs start-early and aligned inputs, and can't have packed queries or a list of blocks";
  if (tiling.uses(switches::softmax_turns) && !tiling.uses(switches::overlap_softmax) &&
      !tiling.uses(switches::fixed_reference))
    return "softmax-turns needs overlap-softmax=on";
  if (tiling.uses(switches::fixed_reference) && !can_fix_references(variant))
    return "fixed-reference can't be used with fp8 or batch_invariant";
  if (tiling.uses(switches::skip_hidden) && (tiling.stages < 2 || tiling.block_m != tile::square * tiling.warps))
    return "skip-hidden needs at least 2 stages, and 16 rows for each warp";
  for (const char* turns : {switches::ping_pong, switches::softmax_turns}) {
    if (tiling.uses(turns) && tiling.warps == ir::warps_per_warpgroup)
      return fmt::format("{} needs at least 8 warps", turns);
  }
  return std::nullopt;
}

std::optional<std::string> forward_objection(const attention::Variant& variant, const Tiling& tiling) {
  if (tiling.block_m % tiling.block_h != 0)
    return fmt::format("block_m {} is no multiple of block_h {}", tiling.block_m, tiling.block_h);
  if (tiling.block_h > 1 && variant.keeps_heads_apart())
    return "heads can't share a tile with dropout, a mask tensor, a block mask or a mask function that reads h";
  if (is_fp8(variant.dtype) && tiling.block_n % (2 * tile::square) != 0)
    return fmt::format("block_n is {}; fp8 needs a multiple of 32", tiling.block_n);
  if (variant.dtype != variant.q_dtype && tiling.uses(switches::query_in_registers))
    return "queries that are widened need query-in-registers=off";
  if (tiling.block_m % (tile::square * tiling.warps) != 0) {
    return fmt::format("block_m {} is no multiple of {} rows for each of {} warps", tiling.block_m, tile::square,
                       tiling.warps);
  }
  return switch_objection(variant, tiling);
}

}  // namespace

const KernelFamily& forward_family(ScheduleKind kind) {
  static constexpr KernelFamily cooperative{cooperative_forward_default, forward_objection,
                                            attention::cooperative_forward_budget,
                                            attention::build_cooperative_forward};
  static constexpr KernelFamily specialised{specialised_forward_default, forward_objection,
                                            attention::specialised_forward_budget,
                                            attention::build_specialised_forward};
  return kind == ScheduleKind::cooperative ? cooperative : specialised;
}

}  // namespace attnjit::detail
