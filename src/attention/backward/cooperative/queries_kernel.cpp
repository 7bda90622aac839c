// The split backward's cooperative kernel for dQ, in which every warp both loads and computes. A thread block takes one
// tile of queries.
#include "attention/backward/common/query_gradient.hpp"
#include "attention/backward/cooperative/kernels.hpp"
#include "attention/problem/kernel_family.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

struct QueriesMemory {
  QueriesMemory(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : resident(layout, "Q and dO", {tiling.block_m, variant.key_width}, variant.dtype,
                 holds_queries(variant, target) ? 0 : 2),
        keys(layout, "K", {tiling.block_n, variant.key_width}, variant.dtype, tiling.stages),
        values(layout, "V", keys.extent, variant.dtype, tiling.stages) {}

  tile::SharedLayout layout;
  SharedTile::Buffer resident, keys, values;
};

Tiling query_tiling(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  const int row_bytes = variant.key_width * size_of(variant.dtype);
  const bool held = holds_queries(variant, target);
  // clang-format off
  Tiling tiling = first_that_applies<Tiling>({
    {held && row_bytes <= 128, {128, 64, 4, 2}, "narrow rows leave registers for many keys"},
    {held && row_bytes <= 256, {128, 32, 4, 2}, "Q and dO take most of the registers"},
    {held,                     {64, 32, 4, 2},  "wide rows leave registers for only 16 queries in each warp"},
    {target.loads_through_registers(), {64, 32, 4, 1}, "a second stage would hide no loads"},
    {row_bytes > 256 || variant.has_tensor_gradients(), {64, 32, 4, 2}, "wide rows or more gradients take registers"},
    {true,                     {64, 64, 4, 2},  "S and dP fit the registers"},
  }).tiles;
  // clang-format on
  tiling.block_d = of_keys.block_d;
  // Fewer warps save no shared memory if Q and dO are not in it.
  return fit_query_tiling(tiling, held ? tiling.warps : 1, target,
                          [&](const Tiling& tried) { return QueriesMemory(variant, tried, target).layout.budget(); });
}

void emit_queries(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  ir::Builder& builder = context.builder;
  const Tiling& tiling = context.tiling;
  const tile::Team team{&builder, builder.warp(), tiling.warps, tile::MatrixUnit::warp};
  const QueryTiles tiles(context, Grid::one_per_tile);
  const std::array<StridedTensor, 2> own{{{context, TensorId::q}, {context, TensorId::dout}}};
  const StridedTensor k(context, TensorId::k);
  const StridedTensor v(context, TensorId::v);
  const QueriesMemory memory(context.variant, tiling, builder.target());
  const SharedTile resident(builder, memory.resident);
  const SharedTile keys(builder, memory.keys);
  const SharedTile values(builder, memory.values);

  tiles.for_each_tile([&](const QueryTile& tile) {
    const tile::LeftOperand queries = hold(team, resident.stage(0), own[0][tile.head], tile.first_query);
    const tile::LeftOperand dout = hold(team, resident.stage(1), own[1][tile.head], tile.first_query);
    const QueryGradient gradient(context, tiles.features, outputs, team, tile);
    const Blocks blocks = tiles.key_blocks(tile);
    const auto load = [&](const Value& step, const Value& stage, tile::HeldChunks* /*held*/) {
      const Value first_key = blocks.at(step).first_row;
      start_load(team, keys.stage(stage), k[tile.kv_head()], first_key);
      start_load(team, values.stage(stage), v[tile.kv_head()], first_key);
    };
    tile::staged_loop(builder, blocks.count, tiling.stages, load, [&](const Value& step, const Value& stage) {
      gradient.start_scores(queries, keys.stage(stage));
      gradient.start_weight_gradients(dout, values.stage(stage));
      gradient.accumulate(keys.stage(stage), blocks.at(step), std::nullopt, [] {});
    });
    gradient.store();
  });
}

}  // namespace

int cooperative_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  return QueriesMemory(variant, query_tiling(variant, of_keys, target), target).layout.budget();
}

void build_cooperative_queries(const BackwardPass& pass) {
  const Tiling tiling = query_tiling(pass.variant, pass.tiling, pass.program.target());
  KernelContext context = pass.add_kernel("queries", tiling.warps);
  context.tiling = tiling;
  emit_queries(context, {context, pass});
}

}  // namespace attnjit::attention
