// The defaults of the cooperative forward, and the tilings that it can take.
#include "attention/forward/cooperative/family.hpp"

#include "attention/addressing/cache_rows.hpp"
#include "attention/forward/common/forward_tiles.hpp"
#include "attention/forward/cooperative/kernel.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

bool streams_aligned(const Variant& variant) {
  return variant.is_aligned(TensorId::k) && variant.is_aligned(TensorId::v);
}

// Lists of blocks and tables of tiles are written by the kernel just before, and aren't clamped, so a kernel that needs
// them can't look ahead of its wait.
bool can_prefetch_early(const Variant& variant) {
  return streams_aligned(variant) && variant.is_aligned(TensorId::q) && !variant.traits.listed &&
         !variant.has(TensorId::cu_seqlens_q) && !variant.has_composite_keys();
}

DefaultRow<ForwardTiles> default_tiles(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const int width = std::max(variant.key_width, variant.value_width);
  const int row_bytes = width * size_of(variant.dtype);
  const bool heavy = variant.has_heavy_scores();
  const bool cdna = target.has(ir::Feature::mfma);
  const bool holds_loads = target.loads_through_registers();
  const bool holds_wide_loads = holds_loads && width > 64;
  const bool floats = variant.dtype == DType::f32;
  const bool tight = target.extra_registers > 0;
  const bool aligned = variant.is_aligned(TensorId::q) && streams_aligned(variant);
  const bool light_rows = width <= 64 && !heavy;
  const int rows = problem.decode.rows;
  const int heads = heads_for_one_query(problem);
  const int few_keys = problem.usable_hints().short_keys;
  const int few_rows = std::max(few_keys, 32);
  const bool waits_for_loads = rows > tile::square || (problem.decode.few_keys && !is_quantised(variant.kv_dtype));
  // clang-format off
  return first_that_applies<ForwardTiles>({
    {variant.has_chosen_keys(),         {heads, 32, heads / 16, 2}, "a tile has the heads of one query"},
    {rows > 0 && holds_wide_loads,      {rows, 16, rows / 16, 1}, "few warps hold the next block of this decode"},
    {rows > 0 && waits_for_loads,       {rows, 32, rows / 16, 2}, "this decode has too few blocks to hide its loads"},
    {rows > 0,                          {rows, 32, rows / 16, 1}, "many small blocks stream the keys of decode"},
    {suits_small_tiles(problem),        {few_rows, few_keys, few_rows / 16, 1}, "one small block holds all the keys"},
    {cdna && row_bytes <= 256 && !heavy,{256, 64, 8, 2}, "narrow rows leave registers for 32 queries in each warp"},
    {cdna && row_bytes <= 512,          {128, 32, 8, 2}, "wide rows or heavy scores take more registers"},
    {cdna,                              {128, 16, 8, 2}, "the widest rows fill the LDS"},
    {holds_loads && light_rows,         {128, 32, 4, 1}, "narrow rows leave registers for 32 queries in each warp"},
    {holds_loads && width <= 128,       {128, 32, 8, 1}, "the next block waits in registers"},
    {holds_loads,                       {64, 16, 4, 1},  "wide rows fill both the registers and the shared memory"},
    {floats && width <= 128,            {128, 32, 4, 1}, "floats take twice the memory"},
    {floats,                            {64, 32, 4, 1},  "wide rows of floats take the most memory"},
    {heavy && width <= 128,             {64, 32, 4, 2},  "heavy scores take registers of their own"},
    {heavy || width > 256,              {64, 32, 4, 1},  "wide rows leave few registers for the scores"},
    {width > 128,                       {64, 64, 4, 1},  "wide rows take more registers"},
    {!aligned,                          {128, 32, 4, 2}, "the addresses of unaligned rows take registers"},
    {width <= 64,                       {128, 96, 4, 1}, "with more keys ptxas would spill registers"},
    {width == 128 || tight,             {128, 32, 4, 2}, "with more keys ptxas would spill registers"},
    {true,                              {128, 64, 4, 2}, "64 keys take every register"},
  });
  // clang-format on
}

bool holds_queries(const ir::TargetInfo& target, bool is_decode, bool narrow) {
  // gfx11 would need twice the registers for them.
  if (target.has(ir::Feature::doubled_wmma)) return false;
  return is_decode || target.loads_through_registers() ? narrow : target.has(ir::Feature::mfma);
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const Decode& decode = problem.decode;
  const bool is_decode = decode != Decode{};
  const auto [applies, tiles, reason] = default_tiles(problem, target);
  const bool cramped = target.shared_bytes < 128 * kibibyte && variant.key_width * size_of(variant.dtype) > kibibyte;
  Tiling tiling{tiles.block_m, tiles.block_n, tiles.warps, tiles.stages, widest_slice(variant, cramped ? 128 : 256)};
  Dealing dealing(problem);
  // These tiles were sized for a group that is rounded up to a power of two, which is also cheaper to divide by.
  if (is_decode && dealing.block_h == 0) dealing.block_h = decode.heads;

  const bool narrow = std::max(variant.key_width, variant.value_width) <= 128;
  const bool reads_keys_once =
      decode.rows == tile::square && dealing.block_h == decode.heads && tiling.block_d == variant.value_width;
  tiling.switches = {Pass::forward,
                     ScheduleKind::cooperative,
                     target,
                     {{Switch::query_in_registers, holds_queries(target, is_decode, narrow)},
                      {Switch::evict_first, reads_keys_once && streams_aligned(variant)},
                      {Switch::prefetch_early, reads_keys_once && can_prefetch_early(variant) && !dealing.planned}}};
  dealing.apply(tiling);
  return {tiling, reason};
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (Objection common = forward_objection(variant, tiling)) return common;
  if (tiling.uses(Switch::evict_first) && !streams_aligned(variant)) return "evict-first needs aligned k and v";
  if (variant.dtype != variant.q_dtype && tiling.uses(Switch::query_in_registers))
    return "queries that are widened need query-in-registers=off";
  if (variant.has(TensorId::q_rope) && tiling.uses(Switch::query_in_registers))
    return "queries in two parts need query-in-registers=off";
  if (tiling.uses(Switch::stagger) &&
      (tiling.warps % 2 != 0 || tiling.stages < 2 || CacheRows::loaded_type(variant) != variant.dtype))
    return "stagger needs an even number of warps, at least two stages, and keys and values that need no conversion";
  if (tiling.uses(Switch::prefetch_early) &&
      (!can_prefetch_early(variant) || !tiling.uses(Switch::start_early) || tiling.is_planned())) {
    return "prefetch-early needs start-early and aligned inputs, and can't have packed queries, a list of blocks or "
           "work-items";
  }
  return std::nullopt;
}

}  // namespace

constinit const KernelFamily cooperative_forward{
    .pass = Pass::forward,
    .kind = ScheduleKind::cooperative,
    .preferred = preferred,
    .objection = objection,
    .budget = cooperative_forward_budget,
    .build = build_cooperative_forward,
};

}  // namespace attnjit::attention
