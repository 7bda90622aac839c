// The defaults of the cooperative backward, and the tilings that it can take.
#include "attention/backward/cooperative/family.hpp"

#include "attention/backward/common/backward.hpp"
#include "attention/backward/common/key_state.hpp"
#include "attention/backward/cooperative/kernels.hpp"
#include "support/arithmetic.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

struct Tiles {
  int block_m;
  int block_n;
  int warps;
  int stages;
  bool paired;
};

DefaultRow<Tiles> tiles_on_cdna(const Variant& variant, const ir::TargetInfo& target) {
  const bool roomy = target.shared_bytes >= 128 * kibibyte;
  const bool lean = variant.has_lean_scores();
  const int row_bytes = variant.key_width * size_of(variant.dtype);
  // clang-format off
  return first_that_applies<Tiles>({
    {row_bytes > 512,            {16, 64, 4, 1, false},  "the widest rows fill the LDS"},
    {row_bytes > 256 && roomy,   {32, 64, 8, 2, true},   "dK and dV of wide rows don't fit one warp"},
    {row_bytes > 256,            {16, 32, 4, 1, true},   "dK and dV of wide rows don't fit one warp"},
    {!roomy && row_bytes <= 128, {32, 128, 4, 2, false}, "the LDS has room for two squares of keys for each warp"},
    {!roomy && lean,             {16, 128, 4, 2, false}, "few queries leave room in the LDS for more keys"},
    {!roomy,                     {32, 64, 4, 2, false},  "the LDS has room for one square of keys for each warp"},
    {!lean,                      {32, 128, 8, 2, false}, "the score function takes registers of its own"},
    {row_bytes < 256,            {64, 256, 8, 2, false}, "narrow rows leave room for many keys and queries"},
    {true,                       {32, 256, 8, 2, false}, "a large LDS has room for many keys"},
  });
  // clang-format on
}

// Turing and RDNA have 64 KiB of shared memory, and the next block of queries waits in registers.
DefaultRow<Tiles> tiles_with_held_loads(const Variant& variant) {
  const int width = variant.key_width;
  // clang-format off
  return first_that_applies<Tiles>({
    {width <= 64,  {32, 64, 4, 2, false}, "narrow rows leave room for 32 queries"},
    {width <= 128, {16, 64, 8, 2, true},  "dK, dV and the next block don't fit one warp"},
    {width <= 256, {16, 32, 4, 1, true},  "wide rows fill the shared memory"},
    {true,         {16, 16, 1, 1, false}, "the widest rows leave room for one square"},
  });
  // clang-format on
}

DefaultRow<Tiles> tiles_on_nvidia(const Variant& variant, const ir::TargetInfo& target) {
  const int width = variant.key_width;
  const bool floats = variant.dtype == DType::f32;
  const bool lean = !floats && variant.has_lean_scores() &&
                    variant.unaligned({TensorId::q, TensorId::k, TensorId::v, TensorId::dout}).empty();
  const bool modest = target.shared_bytes < 128 * kibibyte || !lean || width > 256;
  // The largest tiles fit the registers with none to spare, and only with the code that ptxas makes for Hopper.
  const int queries = target.capability == 90 || width <= 96 ? 64 : 32;
  // clang-format off
  return first_that_applies<Tiles>({
    {width <= 64 && lean,                {32, 128, 4, 2, false}, "narrow rows leave registers for many keys"},
    {width <= 64,                        {32, 64, 4, 2, false},  "the scores take registers of their own"},
    {modest && width <= 128 && floats,   {32, 64, 8, 2, true},   "floats take twice the registers"},
    {modest && width <= 128,             {32, 64, 4, 2, true},   "registers or shared memory are short"},
    {modest && (width >= 256 || floats), {16, 32, 4, 2, true},   "the widest rows fill the shared memory"},
    {modest,                             {32, 32, 4, 2, true},   "registers or shared memory are short for wide rows"},
    {width <= 128,                       {queries, 128, 8, 2, true}, "a large shared memory has room for many keys"},
    {true,                               {queries, 64, 8, 2, true},  "wide rows take more registers"},
  });
  // clang-format on
}

// Each warp, or each pair of them, takes one square of the keys.
DefaultRow<Tiles> single_tile(const Problem& problem, const ir::TargetInfo& target) {
  const int row_bytes = problem.variant.key_width * size_of(problem.variant.dtype);
  // RDNA's registers are short, so there a warp takes less of dQ, and holds no block of wide rows.
  const bool tight = target.has(ir::Feature::wmma);
  const bool very_tight = tight && row_bytes > 256;
  const int keys = std::max(problem.hints.short_keys, very_tight ? 2 * tile::square : 0);
  const bool paired = row_bytes > 128;
  const int warps = keys / tile::square * (paired ? 2 : 1);
  const int with_narrow_rows = paired || tight || problem.hints.short_sequences ? 32 : 64;
  int queries = std::min(keys, row_bytes > 256 ? 16 : with_narrow_rows);
  // The warps must be able to share out a block's dQ. With as many queries as keys, they always can.
  while (tile::best_column_groups(tile::MatrixUnit::warp, warps, {queries, problem.variant.key_width}) == 0)
    queries *= 2;
  return {true, {queries, keys, warps, very_tight ? 1 : 2, paired}, "one small tile holds all the keys"};
}

DefaultRow<Tiles> default_tiles(const Problem& problem, const ir::TargetInfo& target) {
  if (const int heads = heads_for_one_query(problem); problem.variant.tiles_single_queries())
    return {true, {heads, 32, heads / tile::square, 2, false}, "a tile has the heads of one query"};
  if (suits_single_tile(problem)) return single_tile(problem, target);
  if (target.loads_through_registers()) return tiles_with_held_loads(problem.variant);
  return (target.has(ir::Feature::mfma) ? tiles_on_cdna : tiles_on_nvidia)(problem.variant, target);
}

Preference preferred(const Problem& problem, const ir::TargetInfo& target) {
  const Variant& variant = problem.variant;
  const bool cramped = target.has(ir::Feature::mfma) || target.loads_through_registers();
  const int cramped_slice = overflows_shared_memory(variant, target) ? 64 : 128;
  const bool single = suits_single_tile(problem);
  const auto [applies, tiles, reason] = default_tiles(problem, target);
  // On RDNA, the widest dK leaves no registers for dropout.
  const int widest_bytes = target.has(ir::Feature::wmma) && variant.dropout && !single ? 384 : 512;
  const int block_d =
      widest_slice(variant, cramped && variant.key_width * size_of(variant.dtype) > widest_bytes ? cramped_slice : 256);
  const int block_m = single ? tiles.block_m : queries_per_block(problem, tiles.block_m);
  Tiling tiling{block_m, tiles.block_n, tiles.warps, tiles.stages, block_d};
  tiling.switches = {Pass::backward,
                     ScheduleKind::cooperative,
                     target,
                     {{Switch::split, why_split(variant, block_d) || (saves_workspace(problem) && !single)},
                      {Switch::single_tile, single},
                      {Switch::paired_warps, tiles.paired},
                      {Switch::values_in_registers,
                       holds_queries(variant, target) && !tiles.paired && !variant.tiles_single_queries()}}};
  return {tiling, reason};
}

Objection switch_objection(const Variant& variant, const Tiling& tiling) {
  if (tiling.uses(Switch::bf16_atomics) && (tiling.uses(Switch::split) || variant.dtype != DType::bf16))
    return "bf16-atomics needs bf16 tensors and split=off";
  if (tiling.uses(Switch::values_in_registers) && tiling.uses(Switch::paired_warps))
    return "values-in-registers needs paired-warps=off";
  if (tiling.uses(Switch::single_tile) && tiling.uses(Switch::split)) return "single-tile needs split=off";
  return std::nullopt;
}

BackwardDesign design_of(const Tiling& tiling) {
  // These kernels take so many registers that about this many warps share a multiprocessor.
  constexpr int resident_warps = 8;
  return {.query_sum_type = tiling.uses(Switch::bf16_atomics) ? DType::bf16 : DType::f32,
          .single_tile = tiling.uses(Switch::single_tile),
          .resident_blocks = std::max(resident_warps / tiling.warps, 1)};
}

Objection chosen_objection(const Variant& variant, const Tiling& tiling) {
  const std::string_view cause = variant.has_chosen_keys() ? "key_indices" : "a dv that is a view of dk";
  if (!tiling.uses(Switch::split)) return fmt::format("a call with {} needs split=on", cause);
  for (const Switch id :
       {Switch::paired_warps, Switch::single_tile, Switch::values_in_registers, Switch::bf16_atomics}) {
    if (tiling.uses(id)) return fmt::format("{} can't be used with {}", describe(id).name, cause);
  }
  if (tiling.block_m == tile::square * tiling.warps) return std::nullopt;
  return fmt::format("with {}, block_m must be {} for each of the {} warps", cause, tile::square, tiling.warps);
}

Objection objection(const Variant& variant, const Tiling& tiling) {
  if (variant.tiles_single_queries()) return chosen_objection(variant, tiling);
  return backward_objection(variant, tiling, design_of(tiling), switch_objection(variant, tiling));
}

Budget budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  const int register_limit = tile::registers_per_thread(target, tiling.warps);
  if (variant.tiles_single_queries()) {
    // A warp has 16 rows of dQ, of S and of dP, and then one slab of dK or dV.
    const int elements = tile::square * (tiling.block_d + 2 * tiling.block_n) + 32 * tiling.block_n;
    return {cooperative_chosen_bytes(variant, tiling, target), elements / target.lanes, register_limit};
  }
  int bytes = cooperative_keys_bytes(variant, tiling, target);
  if (tiling.uses(Switch::split) && bytes <= target.shared_bytes)
    bytes = std::max(bytes, cooperative_queries_bytes(variant, tiling, target));
  return {.shared_bytes = bytes,
          .registers = KeyState::registers(variant, tiling, target, tiling.uses(Switch::values_in_registers)),
          .register_limit = register_limit};
}

void build(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  const BackwardPass pass(program, variant, tiling, design_of(tiling));
  if (variant.tiles_single_queries()) return build_backward(pass, build_cooperative_chosen, nullptr);
  build_backward(pass, build_cooperative_queries, build_cooperative_keys);
}

}  // namespace

constinit const KernelFamily cooperative_backward{
    .pass = Pass::backward,
    .kind = ScheduleKind::cooperative,
    .preferred = preferred,
    .objection = objection,
    .budget = budget,
    .build = build,
};

}  // namespace attnjit::attention
