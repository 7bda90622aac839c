// The split backward's kernel for dQ, on both schedules. As in forward, a block takes a tile of queries and walks
// their keys, so each row of dQ is summed by one warp in a fixed order.

#include "attention/backward/common/backward_kernels.hpp"
#include "attention/backward/common/score_gradient.hpp"
#include "attention/backward/common/statistics.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::SharedTile;

constexpr tile::Axis query_axis = tile::Axis::row;

int shared_bytes(const Variant& variant, const Tiling& tiling) {
  if (tiling.kind == ScheduleKind::specialised) return QueryPipeline::shared_bytes(variant, tiling, Pass::backward, 1);
  const int own_rows = tiling.uses(switches::query_in_registers) ? 0 : tiling.block_m;
  return SharedTile::bytes({2 * (own_rows + tiling.stages * tiling.block_n), variant.key_width}, variant.dtype);
}

// The best that was measured, or chosen to fit the registers.
Tiling preferred_tiling(const Variant& variant, ScheduleKind kind, const ir::TargetInfo& target) {
  const int row_bytes = variant.key_width * size_of(variant.dtype);
  if (target.has(ir::Feature::mfma)) {
    return {kind, row_bytes <= 256 ? 128 : 64,           row_bytes <= 128 ? 64 : 32, 4,
            2,    {{switches::query_in_registers, true}}};
  }
  if (kind == ScheduleKind::cooperative)
    return {kind, 64, row_bytes <= 256 && !variant.has_tensor_gradients() ? 64 : 32, 4, 2};
  if (variant.has_tensor_gradients()) return {kind, 128, 32, 8, 2};
  const bool lean = !variant.traits.nonlinear && !variant.has_heavy_scores();
  if (variant.key_width <= 128) return {kind, 128, lean ? 128 : 64, 8, 2};
  return {kind, 128, std::min(variant.key_width < 256 ? 64 : 48, lean ? 64 : 32), 8, 2};
}

// The user's schedule tiles the kernel for dK and dV. This one takes its own best, or less where shared memory is
// short.
Tiling query_tiling(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  Tiling tiling = preferred_tiling(variant, of_keys.kind, target);
  tiling.block_d = of_keys.block_d;
  tiling.switches[switches::fused_prepare] = of_keys.uses(switches::fused_prepare);
  const int fewest_warps = tiling.kind == ScheduleKind::specialised ? ir::warps_per_warpgroup : 1;
  while (shared_bytes(variant, tiling) > target.shared_bytes) {
    if (tiling.block_n > tile::square) {
      tiling.block_n -= tile::square;
    } else if (tiling.warps > fewest_warps && !tiling.uses(switches::query_in_registers)) {
      tiling.block_m /= 2;
      tiling.warps /= 2;
    } else if (tiling.stages > 1) {
      --tiling.stages;
    } else {
      break;
    }
  }
  return tiling;
}

// A tile's registers, from its first block of keys to the store.
class QueryGradient {
 public:
  struct Outputs {
    const BackwardPass& pass;
    QueryStatistics statistics;
    StridedTensor dq;
  };

  QueryGradient(const QueryTiles& tiles, const Outputs& outputs, const tile::Team& team, const QueryTile& tile)
      : tiles_(tiles),
        outputs_(outputs),
        tile_(tile),
        sum_(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_d})),
        weights_(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_n})),
        gradient_(team, weights_.layout()),
        rows_(tiles.context.tiling.uses(switches::fused_prepare) ? prepare() : load_statistics()) {
    for (const Statistics& row : rows_) any_coarse_ = any_coarse_ | (row.lse != 0);
    any_coarse_ = tiles.context.builder.any(any_coarse_);
    sum_.fill(0.0F);
  }

  void start_scores(const tile::LeftOperand& queries, const SharedTile& keys) const {
    tiles_.context.builder.comment("S = Q K^T and dP = dO V^T");
    matmul(weights_, queries, keys.transposed());
  }

  void start_weight_gradients(const tile::LeftOperand& dout, const SharedTile& values) const {
    matmul(gradient_, dout, values.transposed());
  }

  // `release_values` is called once V has been read. The last product is still running when this returns.
  void accumulate(const SharedTile& keys, const Block& place, const std::optional<SharedTile>& bias,
                  const ir::Body& release_values) const {
    const KernelContext& context = tiles_.context;
    const auto block = [&](const RegisterTile& tile) {
      return ScoreBlock{tile, tile_.head, {tile_.first_query, place.first_row}, query_axis, bias, place.partial};
    };
    const BlockStatistics statistics{.any_coarse_or = [&](const Value& other) { return any_coarse_ | other; },
                                     .read = [&](Statistics::Field field) { return each(field); }};
    const auto weigh = [&](const std::optional<TensorTerms>& tensors) {
      recompute_weights(block(weights_), tiles_.features, keys.dtype(), statistics, tensors);
    };
    // Tensors' gradients need dP at once, so then the weights can't be computed while it runs.
    const bool with_tensors = context.variant.has_tensor_gradients();
    wait_for_matmuls(sum_.team(), 1);
    if (!with_tensors) weigh({});
    wait_for_matmuls(sum_.team());
    release_values();
    to_differences(block(gradient_), tiles_.features.dropout, each(&Statistics::delta));
    if (with_tensors) weigh(TensorTerms{{context, outputs_.pass, tile_.first_column == 0}, gradient_});
    gradient_.combine(weights_.values(), std::multiplies{});
    context.builder.comment("dQ += dS K");
    matmul_add(sum_, convert(gradient_, keys.dtype()), keys.columns(tile_.first_column, context.tiling.block_d));
  }

  void store() const {
    tiles_.context.builder.comment("Store dQ");
    sum_.scale(tiles_.features.score_function.uniform_slope());
    tile::store(outputs_.dq[tile_.head].from_column(tile_.first_column), tile_.first_query,
                convert(sum_, tiles_.context.variant.dtype));
  }

 private:
  std::vector<Value> each(Statistics::Field field) const {
    std::vector<Value> values;
    values.reserve(rows_.size());
    for (const Statistics& row : rows_) values.push_back(row.*field);
    return values;
  }

  std::vector<Statistics> load_statistics() const {
    std::vector<Statistics> rows;
    for (const tile::Line& line : sum_.lines(query_axis))
      rows.push_back(outputs_.statistics.load(tile_.head, tile_.first_query + line.index));
    return rows;
  }

  // Also leaves them for the kernel for dK and dV, whose last block of queries may reach further than any tile here.
  std::vector<Statistics> prepare() const {
    const KernelContext& context = tiles_.context;
    context.builder.comment("Each query's bias and delta");
    const Head& head = tile_.head;
    const std::vector<tile::Line> lines = sum_.lines(query_axis);
    std::vector<QueryStatistics::Given> given;
    given.reserve(lines.size());
    for (const tile::Line& line : lines)
      given.push_back(outputs_.statistics.read(head, tile_.first_query + line.index));
    const std::vector<Value> products =
        row_dot_products(sum_, {StridedTensor(context, "o")[head], StridedTensor(context, "do")[head]},
                         tile_.first_query, context.variant.value_width);
    std::vector<Statistics> rows;
    rows.reserve(lines.size());
    for (std::size_t n = 0; n < lines.size(); ++n) rows.push_back(outputs_.statistics.compute(given[n], products[n]));

    const int block_rows = outputs_.pass.tiling.block_m;
    const Value extent = head.sequence.queries.extent;
    const auto store = [&](const Value& query, const Value& end, const Statistics& row) {
      context.builder.in_lanes(sum_.leads_line(query_axis) & (tile_.first_column == 0) & within(query, end),
                               [&] { outputs_.statistics.store(head, query, row); });
    };
    for (std::size_t n = 0; n < lines.size(); ++n) {
      store(tile_.first_query + lines[n].index, extent, rows[n]);
      for (int down = 0; down < block_rows; down += context.tiling.block_m)
        store(extent + down + lines[n].index, round_up(extent, block_rows), Statistics::weightless());
    }
    return rows;
  }

  const QueryTiles& tiles_;
  const Outputs& outputs_;
  QueryTile tile_;
  RegisterTile sum_, weights_, gradient_;
  /// Those of the queries that the lane has a share of.
  std::vector<Statistics> rows_;
  Value any_coarse_ = false;
};

void emit_cooperative(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  ir::Builder& builder = context.builder;
  const Tiling& tiling = context.tiling;
  const tile::Team team{&builder, builder.warp(), tiling.warps, tile::MatrixUnit::warp};
  const QueryTiles tiles(context, context.variant.key_width, Grid::one_per_tile);
  const std::array<StridedTensor, 2> own{{{context, "q"}, {context, "do"}}};
  const StridedTensor k(context, "k");
  const StridedTensor v(context, "v");
  const SharedTile resident(builder, "Q and dO", {tiling.block_m, context.variant.key_width}, context.variant.dtype,
                            tiling.uses(switches::query_in_registers) ? 0 : 2);
  const SharedTile keys(builder, "K", {tiling.block_n, context.variant.key_width}, context.variant.dtype,
                        tiling.stages);
  const SharedTile values(builder, "V", keys.extent(), keys.dtype(), tiling.stages);

  tiles.for_each_tile([&](const QueryTile& tile) {
    const tile::LeftOperand queries = hold(team, resident.stage(0), own[0][tile.head], tile.first_query);
    const tile::LeftOperand dout = hold(team, resident.stage(1), own[1][tile.head], tile.first_query);
    const QueryGradient gradient(tiles, outputs, team, tile);
    const Blocks blocks = tiles.key_blocks(tile);
    const auto load = [&](const Value& step, const Value& stage) {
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

void emit_specialised(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  const bool roomy = QueryPipeline::shared_bytes(context.variant, context.tiling, Pass::backward, 2) <=
                     context.program.target().shared_bytes;
  const QueryPipeline pipeline(context, Pass::backward, roomy ? 2 : 1);
  pipeline.run([&](const tile::Team& team) {
    const tile::RingReader resident(pipeline.resident_ring);
    const tile::RingReader keys(pipeline.key_ring);
    const tile::RingReader values(pipeline.value_ring);
    tile::WorkQueue::Reader(pipeline.work).for_each([&](const tile::WorkQueue::Message& message) {
      const QueryTile tile = pipeline.tiles.from_words(message);
      const QueryGradient gradient(pipeline.tiles, outputs, team, tile);
      const Blocks blocks = pipeline.tiles.key_blocks(tile);
      const Value stage = resident.wait();
      context.builder.repeat(blocks.count, [&](const Value& step) {
        const SharedTile key_tile = pipeline.keys.stage(keys.wait());
        gradient.start_scores(pipeline.resident(0, stage), key_tile);
        gradient.start_weight_gradients(pipeline.resident(1, stage), pipeline.values.stage(values.wait()));
        gradient.accumulate(key_tile, blocks.at(step), pipeline.bias[keys.stage()], [&] {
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

int query_kernel_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return shared_bytes(variant, query_tiling(variant, tiling, target));
}

void build_queries(const BackwardPass& pass) {
  const Tiling tiling = query_tiling(pass.variant, pass.tiling, pass.program.target());
  const bool specialised = tiling.kind == ScheduleKind::specialised;
  KernelContext context = pass.add_kernel("queries", tiling.warps + (specialised ? tile::producer_warps : 0));
  context.tiling = tiling;
  const QueryGradient::Outputs outputs{pass, {context, pass}, {context, "dq", Access::write}};
  specialised ? emit_specialised(context, outputs) : emit_cooperative(context, outputs);
}

}  // namespace attnjit::attention
