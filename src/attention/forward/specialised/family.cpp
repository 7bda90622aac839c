// The defaults of the specialised forward, as measured on an H100, and the tilings that it can take.
#include "attention/forward/specialised/family.hpp"

#include <fmt/core.h>

#include "attention/forward/common/forward_tiles.hpp"
#include "attention/forward/specialised/kernel.hpp"
#include "attention/queries/query_pipeline.hpp"

namespace attnjit::attention {
namespace {

bool can_fix_references(const Variant& variant) { return !is_fp8(variant.dtype) && !variant.batch_invariant; }

// With so few keys for each tile, starting and ending it takes much of the time. Small blocks leave the shared memory
// to overlap that with the next tile.
bool needs_small_blocks(const Problem& problem) {
  const Variant& variant = problem.variant;
  const Hints hints = problem.usable_hints();
  const int width = std::max(variant.key_width, variant.value_width);
  return width <= 256 && size_of(variant.kv_dtype) == 2 && !variant.has_heavy_scores() && !Dealing(problem).splits &&
         (hints.has_tiny_keys() || (width > 192 && (hints.short_keys > 0 || hints.narrow_window)));
}

DefaultRow<ForwardTiles> default_tiles(const Problem& problem, int block_d) {
  const Variant& variant = problem.variant;
  const int width = std::max(variant.key_width, variant.value_width);
  const bool heavy = variant.has_heavy_scores();
  // Whether a bias can be staged depends on the pages, and a batch-invariant call's blocks of keys must not.
  const bool stages_bias = StagedBias::suits(variant) && !variant.batch_invariant;
  const bool gathers = variant.has(TensorId::mask) || (variant.has(TensorId::bias) && !stages_bias);
  const bool fp8 = is_fp8(variant.dtype);
  const bool widens = variant.kv_dtype != variant.dtype;
  // Such a call reads many keys for each query, or may do so. In a lean one, larger tiles would be partly empty, or
  // would leave no registers for the warps that feed them.
  const bool streams = Dealing(problem).splits && !heavy;
  const bool is_decode = problem.decode != Decode{};
  const bool few_rows = problem.few_queries || is_decode;
  const bool lean =
      streams && (few_rows || widens || variant.has_scattered_keys() || problem.length == Length::short_rows);
  const bool widens_queries = variant.q_dtype != variant.dtype;
  const Hints hints = problem.usable_hints();
  const int short_queries = hints.grouped_heads ? 0 : hints.short_queries;
  // clang-format off
  return first_that_applies<ForwardTiles>({
    {variant.has_chosen_keys(),                 {64, 64, 4, 2},    "a tile has the heads of one query"},
    {width > 256 || (block_d > 192 && gathers), {128, 32, 8, 2},   "the output leaves few registers for the scores"},
    {needs_small_blocks(problem),               {128, 32, 8, 2},   "a tile has so few keys that it must overlap the next"},
    {lean && width <= 64,                       {128, 128, 8, 3},  "narrow rows need a third stage to hide their loads"},
    {lean && fp8 && width <= 128,               {128, 128, 8, 2},  "fp8 that streams from memory needs no more keys"},
    {streams && fp8 && width == 128,            {128, 160, 8, 2},  "the warp that gathers Q keeps more registers"},
    {streams && width <= 64 && !fp8,            {192, 128, 12, 3}, "narrow rows need a third stage to hide their loads"},
    {widens && (width > 128 || gathers),        {128, 64, 8, 2},   "keys that are widened take memory twice"},
    {widens_queries && width == 128,            {128, 96, 8, 2},   "queries that are widened take memory twice"},
    {widens,                                    {128, 128, 8, 2},  "the helpers leave registers for two warpgroups"},
    {streams && is_decode && width == 96,       {128, 128, 8, 2},  "few rows don't fill three warpgroups"},
    {fp8 && !heavy && width == 128,             {128, 192, 8, 2},  "fp8 leaves room for more keys"},
    {fp8 && !heavy && width > 128,              {128, 96, 8, 2},   "fp8 leaves room for more keys"},
    {variant.value_width > 128 || width > 192,  {128, 64, 8, 2},   "wide rows take more registers and memory"},
    {gathers,                                   {128, 64, 8, 2},   "loading an element for each score takes registers"},
    {heavy || width > 96,                       {128, 128, 8, 2},  "two warpgroups take all the registers"},
    {variant.has(TensorId::block_mask),         {128, 128, 8, 3},  "a tile shouldn't straddle the squares of a block mask"},
    {short_queries == 192 && !fp8,              {192, 96, 12, 2},  "three warpgroups hold all the queries"},
    {short_queries > 0,                         {128, 128, 8, 2},  "few rows don't fill three warpgroups"},
    {width == 96,                               {192, 96, 12, 2},  "narrow rows leave registers for three warpgroups"},
    {width == 64 && variant.causal && !fp8,     {192, 128, 12, 3}, "a third stage lets causal warpgroups drift apart"},
    {true,                                      {192, 128, 12, 2}, "narrow rows leave registers for three warpgroups"},
  });
  // clang-format on
}

// With a block mask, what the mask function loads is needed only in a rare branch.
bool has_plain_scores(Variant variant) {
  if (variant.has(TensorId::block_mask) && !variant.has(TensorId::mask)) variant.traits.gathers = false;
  return !variant.has_heavy_scores() && !variant.softcap && !variant.has(TensorId::alibi_slopes) &&
         variant.score_function.empty();
}

bool suits_guessing(const Variant& variant) {
  return can_fix_references(variant) && has_plain_scores(variant) &&
         (!variant.traits.listed || variant.has(TensorId::block_mask));
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const int block_d = widest_slice(variant, 256);
  const auto [applies, tiles, reason] = default_tiles(problem, block_d);
  Tiling tiling{tiles.block_m, tiles.block_n, tiles.warps, tiles.stages, block_d};

  const int width = std::max(variant.key_width, variant.value_width);
  const bool long_rows = problem.length == Length::long_rows;
  const bool heavy = variant.has_heavy_scores();
  const bool plain = has_plain_scores(variant);
  const bool guesses = width < 256 && suits_guessing(variant);
  // With fp8 at this width the exponentials take as long as the matmuls, so the warpgroups take turns at the
  // exponentials instead.
  const bool softmax_bound = is_fp8(variant.dtype) && width == 128;
  const Dealing dealing(problem);
  // Turns at the exponentials pay only in long walks that all warpgroups take part in.
  const bool two_narrow_groups = width == 64 && guesses && variant.has(TensorId::block_mask);
  const bool steady = (width == 128 || two_narrow_groups) && long_rows && !dealing.splits;
  // The host splits few tiles so that most thread blocks get just one, which leaves nothing to overlap it with.
  const bool single_tiles = problem.few_queries && long_rows && !dealing.planned;
  // Widened keys leave no memory for the next tile's Q, and heavy scores leave no registers for this tile's.
  const bool crowded = heavy && width == 128 && variant.kv_dtype != variant.dtype;
  const bool overlaps = (width <= 192 || needs_small_blocks(problem)) && !variant.has(TensorId::bias) &&
                        !softmax_bound && !single_tiles && !crowded;
  // Memory fetches narrow rows together with those of the next head, which another thread block still needs.
  const bool reads_once =
      dealing.block_h == 0 && block_d == variant.value_width && width * size_of(variant.kv_dtype) >= 256;
  tiling.switches = {Pass::forward,
                     ScheduleKind::specialised,
                     target,
                     {{Switch::query_in_registers, (width == 128 && !heavy) || two_narrow_groups},
                      {Switch::overlap_tiles, overlaps},
                      {Switch::ping_pong, (!steady || !plain) && !softmax_bound},
                      {Switch::softmax_turns, (guesses && steady) || softmax_bound},
                      {Switch::overlap_softmax, !is_fp8(variant.dtype) || softmax_bound},
                      {Switch::skip_hidden, variant.causal && tiling.block_m > tiling.block_n},
                      {Switch::fixed_reference, guesses},
                      {Switch::evict_first, reads_once && !variant.has_scattered_keys()},
                      {Switch::dynamic_order, variant.traits.listed}}};
  dealing.apply(tiling);
  // Both thread blocks of a pair walk every block of keys that either sees. That costs too much in a short walk, and
  // under a causal mask it pays only where the loads are a larger part of the time.
  const bool loads_much = width > 128 || straddles_sectors(variant.head_dim) || dealing.splits;
  const bool pairs = problem.usable_hints().paired_tiles && !variant.has_short_walks() &&
                     (straddles_sectors(variant.head_dim) || width >= 128) && (loads_much || !variant.causal) &&
                     (!dealing.splits || tiling.packs_groups());
  tiling.switches.set(Switch::multicast, pairs && QueryPipeline::suits_clusters(variant, tiling));
  return {tiling, reason};
}

// Packed queries can hide a long prefill among the decodes, so their average length doesn't show that small tiles suit.
Objection reservation(const Problem& problem) {
  const Variant& variant = problem.variant;
  if (suits_small_tiles(problem)) return "such short sequences need smaller tiles than wgmma has";
  if (variant.has_chosen_keys())
    return heads_for_one_query(problem) < 64 ? "one query's heads need smaller tiles than wgmma has" : Objection();
  if (problem.decode == Decode{}) return std::nullopt;
  // TMA reads a large cache of pages faster than small thread blocks do, however empty its tiles are.
  const bool streams_pages =
      variant.has(TensorId::page_table) && !problem.decode.few_keys && size_of(variant.kv_dtype) == 2;
  const bool surely_small =
      problem.decode.rows == tile::square && !variant.has(TensorId::cu_seqlens_q) && !streams_pages;
  const bool short_walks = problem.length == Length::short_rows && !variant.has(TensorId::page_table);
  const bool awkward = Dealing(problem).block_h != 0 || std::max(variant.key_width, variant.value_width) > 256;
  return surely_small || short_walks || awkward ? "decode needs smaller tiles than wgmma has" : Objection();
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (Objection common = forward_objection(variant, tiling)) return common;
  if (tiling.uses(Switch::softmax_turns) && !tiling.uses(Switch::overlap_softmax) &&
      !tiling.uses(Switch::fixed_reference))
    return "softmax-turns needs overlap-softmax=on";
  if (tiling.uses(Switch::fixed_reference) && !can_fix_references(variant))
    return "fixed-reference can't be used with fp8 or batch_invariant";
  if (tiling.uses(Switch::skip_hidden) && (tiling.stages < 2 || tiling.block_m != tile::square * tiling.warps))
    return "skip-hidden needs at least 2 stages, and 16 rows for each warp";
  if (tiling.uses(Switch::skip_hidden) && variant.has_chosen_keys())
    return "skip-hidden can't be used with key_indices";
  if (tiling.uses(Switch::evict_first) && variant.has_scattered_keys()) return "evict-first needs keys that TMA loads";
  if (tiling.uses(Switch::multicast) && !QueryPipeline::suits_clusters(variant, tiling))
    return "multicast needs 16-bit keys without pages, and can't have a list of blocks or work-items";
  for (const Switch turns : {Switch::ping_pong, Switch::softmax_turns}) {
    if (tiling.uses(turns) && tiling.warps == ir::warps_per_warpgroup)
      return fmt::format("{} needs at least 8 warps", describe(turns).name);
  }
  return std::nullopt;
}

}  // namespace

constinit const KernelFamily specialised_forward{
    .pass = Pass::forward,
    .kind = ScheduleKind::specialised,
    .warp_step = ir::warps_per_warpgroup,
    .fp8_matmul = ir::Feature::fp8,
    .stages_bias = true,
    .advantage = QueryPipeline::advantage,
    .obstacle = QueryPipeline::obstacle,
    .reservation = reservation,
    .preferred = preferred,
    .objection = objection,
    .budget = specialised_forward_budget,
    .build = build_specialised_forward,
};

}  // namespace attnjit::attention
