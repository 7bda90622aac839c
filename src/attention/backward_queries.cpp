// The split backward's kernel for dQ, on both schedules. As in forward, a block takes a tile of queries and walks
// their keys, so each row of dQ is summed by one warp in a fixed order.

#include "attention/backward_kernels.hpp"
#include "attention/query_pipeline.hpp"
#include "attention/score_gradient.hpp"
#include "tile/matmul.hpp"
#include "tile/roles.hpp"
#include "tile/staged_loop.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::SharedTile;

constexpr tile::Axis query_axis = tile::Axis::row;

// The user's schedule tiles the kernel for dK and dV. This one takes the best that was measured, or less where shared
// memory is short.
Tiling query_tiling(const BackwardPass& pass) {
  const int head_dim = pass.variant.head_dim;
  Tiling tiling{.kind = pass.tiling.kind, .block_m = 128, .block_n = 64, .warps = 8, .stages = 2};
  if (pass.program.target().has(ir::Feature::mfma)) {
    return {tiling.kind,
            head_dim <= 128 ? 128 : 64,
            head_dim <= 64 ? 64 : 32,
            4,
            2,
            {{switches::query_in_registers, true}}};
  }
  if (tiling.kind == ScheduleKind::specialised) {
    if (head_dim <= 128) tiling.block_n = 128;
    if (head_dim == 256) tiling.block_n = 48;
  } else {
    tiling.block_m = 64;
    tiling.warps = 4;
    if (head_dim > 128) tiling.block_n = 32;
  }
  while (QueryPipeline::shared_bytes(pass.variant, tiling, 2) > pass.program.target().shared_bytes) {
    if (tiling.block_n > tile::square) {
      tiling.block_n -= tile::square;
    } else {
      tiling.block_m -= tile::square;
      --tiling.warps;
    }
  }
  return tiling;
}

// A tile's registers, from its first block of keys to the store.
class QueryGradient {
 public:
  struct Outputs {
    QueryBlocks blocks;
    StridedTensor dq;
  };

  QueryGradient(const QueryTiles& tiles, const Outputs& outputs, const tile::Team& team, const QueryTile& tile)
      : tiles_(tiles),
        outputs_(outputs),
        tile_(tile),
        sum_(accumulator(team, {tiles.context.tiling.block_m, tiles.context.variant.head_dim})),
        weights_(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_n})),
        gradient_(team, weights_.layout()) {
    sum_.fill(0.0F);
    const int rows = outputs.blocks.rows();
    for (const tile::Line& line : sum_.lines(query_axis)) {
      const Value query = tile.first_query + line.index;
      const Value exists = within(query, tiles.sizes.queries);
      const Value place = outputs.blocks.statistics(outputs.blocks.id(tile.head, query / rows)) + query % rows * 4;
      biases_.push_back(team.builder->load_global(place, ir::Type::f32, 4, exists)[0]);
      deltas_.push_back(
          team.builder->load_global(place + QueryBlocks::deltas_offset(rows), ir::Type::f32, 4, exists)[0]);
    }
  }

  void start_scores(const tile::LeftOperand& queries, const SharedTile& keys) const {
    tiles_.context.builder.comment("S = Q K^T and dP = dO V^T");
    matmul(weights_, queries, keys.transposed());
  }

  void start_weight_gradients(const tile::LeftOperand& dout, const SharedTile& values) const {
    matmul(gradient_, dout, values.transposed());
  }

  // `release_values` is called once V has been read. The last product is still running when this returns.
  void accumulate(const SharedTile& keys, const Value& first_key, const ir::Body& release_values) const {
    wait_for_matmuls(sum_.team(), 1);
    recompute_weights({weights_, {tile_.first_query, first_key}, query_axis}, tiles_.score_function, tiles_.visibility,
                      [&] { return biases_; });
    wait_for_matmuls(sum_.team());
    release_values();
    to_score_gradient(gradient_, query_axis, deltas_, weights_.values());
    tiles_.context.builder.comment("dQ += dS K");
    matmul_add(sum_, convert(gradient_, keys.dtype()), keys);
  }

  void store() const {
    tiles_.context.builder.comment("Store dQ");
    sum_.update([&](const Value& sum, const tile::Point&) { return sum * tiles_.score_function.slope(); });
    tile::store(outputs_.dq[tile_.head], tile_.first_query, convert(sum_, tiles_.context.variant.dtype));
  }

 private:
  const QueryTiles& tiles_;
  const Outputs& outputs_;
  QueryTile tile_;
  RegisterTile sum_, weights_, gradient_;
  std::vector<Value> biases_, deltas_;
};

void emit_cooperative(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  ir::Builder& builder = context.builder;
  const Tiling& tiling = context.tiling;
  const tile::Team team{&builder, builder.warp(), tiling.warps, tile::MatrixUnit::warp};
  const QueryTiles tiles(context, Blocks::one_per_tile);
  const std::array<StridedTensor, 2> own{{{context, "q"}, {context, "do"}}};
  const StridedTensor k(context, "k");
  const StridedTensor v(context, "v");
  const SharedTile resident(builder, "Q and dO", {tiling.block_m, context.variant.head_dim}, context.variant.dtype,
                            tiling.uses(switches::query_in_registers) ? 0 : 2);
  const SharedTile keys(builder, "K", {tiling.block_n, context.variant.head_dim}, context.variant.dtype, tiling.stages);
  const SharedTile values(builder, "V", keys.extent(), keys.dtype(), tiling.stages);

  tiles.for_each_tile([&](const QueryTile& tile) {
    const tile::LeftOperand queries = hold(team, resident.stage(0), own[0][tile.head], tile.first_query);
    const tile::LeftOperand dout = hold(team, resident.stage(1), own[1][tile.head], tile.first_query);
    const QueryGradient gradient(tiles, outputs, team, tile);
    const KeyBlocks blocks = tiles.key_blocks(tile);
    const auto load = [&](const Value& step, const Value& stage) {
      start_load(team, keys.stage(stage), k[tile.kv_head()], blocks.first_key(step));
      start_load(team, values.stage(stage), v[tile.kv_head()], blocks.first_key(step));
    };
    tile::staged_loop(builder, blocks.count, tiling.stages, load, [&](const Value& step, const Value& stage) {
      gradient.start_scores(queries, keys.stage(stage));
      gradient.start_weight_gradients(dout, values.stage(stage));
      gradient.accumulate(keys.stage(stage), blocks.first_key(step), [] {});
    });
    gradient.store();
  });
}

void emit_specialised(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  const bool roomy =
      QueryPipeline::shared_bytes(context.variant, context.tiling, 4) <= context.program.target().shared_bytes;
  const QueryPipeline pipeline(context, {"q", "do"}, roomy ? 2 : 1);
  pipeline.run([&](const tile::Team& team) {
    const tile::RingReader resident(pipeline.resident_ring);
    const tile::RingReader keys(pipeline.key_ring);
    const tile::RingReader values(pipeline.value_ring);
    WorkQueue::Reader(pipeline.work).for_each([&](const WorkQueue::Message& message) {
      const QueryTile tile = QueryPipeline::to_tile(message);
      const QueryGradient gradient(pipeline.tiles, outputs, team, tile);
      const KeyBlocks blocks = pipeline.tiles.key_blocks(tile);
      const Value stage = resident.wait();
      context.builder.repeat(blocks.count, [&](const Value& step) {
        const SharedTile key_tile = pipeline.keys.stage(keys.wait());
        gradient.start_scores(pipeline.resident(0, stage), key_tile);
        gradient.start_weight_gradients(pipeline.resident(1, stage), pipeline.values.stage(values.wait()));
        gradient.accumulate(key_tile, blocks.first_key(step), [&] {
          values.release();
          resident.give_back(step == blocks.count - 1);
        });
        wait_for_matmuls(team);
        keys.release();
      });
      resident.advance();
      gradient.store();
    });
  });
}

}  // namespace

void build_queries(const BackwardPass& pass) {
  const Tiling tiling = query_tiling(pass);
  const bool specialised = tiling.kind == ScheduleKind::specialised;
  KernelContext context = pass.add_kernel("queries", tiling.warps + (specialised ? tile::producer_warps : 0));
  context.tiling = tiling;
  const QueryGradient::Outputs outputs{{context, pass}, {context, "dq"}};
  specialised ? emit_specialised(context, outputs) : emit_cooperative(context, outputs);
}

}  // namespace attnjit::attention
