// The defaults of the specialised backward, as measured on an H100, and the tilings that it can take.
#include "attention/backward/specialised/family.hpp"

#include "attention/backward/common/backward.hpp"
#include "attention/backward/common/key_state.hpp"
#include "attention/backward/specialised/kernels.hpp"
#include "attention/backward/specialised/ordered_sums.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "support/arithmetic.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

// Returns the columns of dK and dV together.
int gradient_columns(const Variant& variant) {
  return round_up(variant.head_dim, tile::square) + round_up(variant.head_dim_v, tile::square);
}

bool pairs_warps(const Variant& variant) {
  return variant.key_width > 128 &&
         (variant.key_width > 192 || gradient_columns(variant) > 320 || !variant.has_lean_scores());
}

DefaultRow<Tiling> default_tiles(const Variant& variant) {
  const int width = variant.key_width;
  // clang-format off
  return first_that_applies<Tiling>({
    {held_columns(variant, 32) > 0,   {32, 64, 8, 2},   "a part of K and V in registers leaves room for 32 queries"},
    {width > 384,                     {16, 64, 8, 2},   "the widest rows fill the shared memory"},
    {width > 256,                     {32, 64, 8, 2},   "very wide rows fill the shared memory"},
    {pairs_warps(variant),            {64, 64, 8, 2},   "dK and dV of wide rows take a warpgroup each"},
    {gradient_columns(variant) > 288, {48, 128, 8, 2},  "dK and dV leave registers for only 48 queries"},
    {width > 64 || !variant.has_lean_scores(), {64, 128, 8, 2},  "dK, dV and the scores take all the registers"},
    {true,                            {128, 128, 8, 2}, "narrow rows leave registers for more queries"},
  });
  // clang-format on
}

// The split pass costs seven matmuls for five, but saves the traffic of dQ's float32 sums. That wins where a tile has
// only 64 keys to spread each addition over, unless the queries are too few to fill the device with tiles of their own.
//
// Ordered sums save clearing and converting dQ, which counts where a tile's walk is short. But their waits slow a long
// walk, and a call so small that all the tiles of a head run at once.
Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  auto [applies, tiling, reason] = default_tiles(variant);
  tiling.block_m = queries_per_block(problem, tiling.block_m);
  tiling.block_d = widest_slice(variant, 256);

  const int width = variant.key_width;
  const bool can_order = !OrderedSums::obstacle(variant);
  const bool short_rows = problem.length == Length::short_rows;
  const Hints hints = problem.usable_hints();
  const bool short_walks = short_rows && !variant.mask_function.empty();
  // Causal tiles drift apart, and the sums for whole groups of heads then don't stay in L2 from one tile to the next.
  const bool loses_sums = hints.grouped_heads && variant.causal && !variant.has_short_walks() && short_rows;
  const bool wide = width > 256 || (width > 128 && !hints.few_queries);
  const bool split =
      why_split(variant, tiling.block_d, can_order) || wide || saves_workspace(problem) || short_walks || loses_sums;
  const bool runs_at_once = hints.few_queries && hints.short_keys == 0;
  const bool ends_soon = short_rows || variant.has_short_walks() ||
                         (hints.medium_rows && variant.causal && width == 128 && !hints.grouped_heads);
  const bool ordered = can_order && !split && (variant.deterministic || (ends_soon && !runs_at_once));
  tiling.switches = {
      Pass::backward,
      ScheduleKind::specialised,
      target,
      {{Switch::split, split},
       {Switch::ordered_sums, ordered},
       {Switch::paired_warps, pairs_warps(variant)},
       {Switch::fused_prepare, split && width < 256},
       {Switch::dynamic_order, ordered || variant.has_short_walks() || !(variant.is_uneven() || runs_at_once)},
       {Switch::overlap_tiles, width <= (split ? 192 : 96)}}};
  return {tiling, reason};
}

Objection obstacle(const Problem& problem, const ir::TargetInfo& target) {
  if (problem.variant.has_chosen_keys()) return "the specialised backward takes no key_indices";
  if (problem.variant.joined_gradients) return "the specialised backward takes no dv that is a view of dk";
  return QueryPipeline::obstacle(problem, target);
}

Objection reservation(const Problem& problem) {
  return suits_single_tile(problem) ? "so few keys need smaller tiles than wgmma has" : Objection();
}

BackwardDesign design_of(const Tiling& tiling) {
  return {.unit = tile::MatrixUnit::warpgroup,
          .queries_prepare = tiling.uses(Switch::fused_prepare),
          .orders_sums = tiling.uses(Switch::ordered_sums),
          .draws = tiling.uses(Switch::dynamic_order)};
}

Objection switch_objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.uses(Switch::fused_prepare) && !tiling.uses(Switch::split)) return "fused-prepare needs split=on";
  if (!tiling.uses(Switch::ordered_sums)) return std::nullopt;
  if (tiling.uses(Switch::split) || !tiling.uses(Switch::dynamic_order))
    return "ordered-sums needs split=off and dynamic-order=on";
  return OrderedSums::obstacle(variant);
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  return backward_objection(variant, tiling, design_of(tiling), switch_objection(variant, tiling));
}

Budget budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  int bytes = specialised_keys_bytes(variant, tiling, target);
  if (tiling.uses(Switch::split) && bytes <= target.shared_bytes)
    bytes = std::max(bytes, specialised_queries_bytes(variant, tiling, target));
  return {.shared_bytes = bytes,
          .registers = KeyState::registers(variant, tiling, target, false),
          .register_limit = tile::registers_per_consumer(target, tiling.warps)};
}

void build(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  build_backward({program, variant, tiling, design_of(tiling)}, build_specialised_queries, build_specialised_keys);
}

}  // namespace

constinit const KernelFamily specialised_backward{
    .pass = Pass::backward,
    .kind = ScheduleKind::specialised,
    .warp_step = ir::warps_per_warpgroup,
    .stages_bias = true,
    .advantage = QueryPipeline::advantage,
    .obstacle = obstacle,
    .reservation = reservation,
    .preferred = preferred,
    .objection = objection,
    .budget = budget,
    .build = build,
};

}  // namespace attnjit::attention
