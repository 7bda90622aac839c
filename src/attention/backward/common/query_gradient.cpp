#include "attention/backward/common/query_gradient.hpp"

#include "attention/backward/common/tensor_gradients.hpp"
#include "tile/copy/row_products.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::SharedTile;

constexpr tile::Axis query_axis = tile::Axis::row;

}  // namespace

Tiling fit_query_tiling(Tiling tiling, int fewest_warps, const ir::TargetInfo& target,
                        const std::function<int(const Tiling&)>& bytes) {
  while (bytes(tiling) > target.shared_bytes) {
    if (tiling.block_n > tile::square) {
      tiling.block_n -= tile::square;
    } else if (tiling.warps > fewest_warps) {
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

QueryGradient::QueryGradient(const KernelContext& context, const Features& features, const Outputs& outputs,
                             const tile::Team& team, const QueryTile& tile)
    : context_(context),
      features_(features),
      outputs_(outputs),
      tile_(tile),
      sum_(accumulator(team, {context.tiling.block_m, context.widths().key_slice})),
      weights_(accumulator(team, {context.tiling.block_m, context.tiling.block_n})),
      gradient_(team, weights_.layout()),
      rows_(in_registers(context.builder, outputs.pass.design.queries_prepare
                                              ? prepare()
                                              : outputs.statistics.load(sum_, tile.head, tile.first_query))) {
  sum_.fill(0.0F);
}

void QueryGradient::start_scores(const WideOperand& queries, const SharedTile& keys) const {
  context_.builder.comment("S = Q K^T and dP = dO V^T");
  queries.start_product(weights_, keys, context_.widths().keys);
}

void QueryGradient::start_weight_gradients(const WideOperand& dout, const SharedTile& values) const {
  dout.start_product(gradient_, values, context_.widths().values);
}

QueryGradient::Factors QueryGradient::accumulate(const SharedTile& keys, const Block& place,
                                                 const std::optional<SharedTile>& bias,
                                                 const ir::Body& release_values) const {
  const ScoreBlock scores =
      place.describe({weights_, tile_.head, {tile_.first_query, place.first_row}, query_axis, bias});
  RegisterTile weights = weights_;
  const auto weigh = [&](const std::optional<TensorTerms>& tensors) {
    weights = recompute_weights(scores, features_, keys.dtype(), rows_, tensors);
  };
  // The weights are normally computed while the matmul for dP runs. The gradients of tensors need dP together with the
  // weights, so with those the weights have to wait.
  const bool with_tensors = context_.variant.has_tensor_gradients();
  wait_for_matmuls(sum_.team(), 1);
  if (!with_tensors) weigh({});
  wait_for_matmuls(sum_.team());
  release_values();
  to_differences(scores.with_tile(gradient_), features_.dropout, rows_.read(&Statistics::delta));
  if (with_tensors) {
    const TensorGradients sums(context_, outputs_.pass, tile_.first_column == 0);
    weigh(TensorTerms{std::bind_front(&TensorGradients::address, sums), std::bind_front(&TensorGradients::add, sums),
                      gradient_});
  }
  gradient_.combine(weights_.values(), std::multiplies{});
  context_.builder.comment("dQ += dS K");
  const RegisterTile score_gradients = to_factor(gradient_, keys.dtype());
  matmul_add(sum_, score_gradients, keys.columns(tile_.first_column, context_.widths().key_slice));
  return {weights, score_gradients};
}

void QueryGradient::store() const {
  context_.builder.comment("Store dQ");
  sum_.scale(features_.score_function.uniform_slope());
  tile::store(outputs_.dq[tile_.head].from_column(tile_.first_column), tile_.first_row(),
              convert(sum_, context_.variant.dtype));
}

// This also leaves the statistics for the kernel for dK and dV, whose last block of queries may reach further than any
// tile here.
std::vector<Statistics> QueryGradient::prepare() const {
  context_.builder.comment("Each query's bias and delta");
  const Head& head = tile_.head;
  const std::vector<tile::Line> lines = sum_.lines(query_axis);
  std::vector<QueryStatistics::Given> given;
  given.reserve(lines.size());
  for (const tile::Line& line : lines) given.push_back(outputs_.statistics.read(head, tile_.first_query + line.index));
  const std::vector<Value> products =
      row_products(sum_, {StridedTensor(context_, TensorId::o)[head], StridedTensor(context_, TensorId::dout)[head]},
                   tile_.first_query, context_.variant.value_width);
  std::vector<Statistics> rows;
  rows.reserve(lines.size());
  for (std::size_t n = 0; n < lines.size(); ++n) rows.push_back(outputs_.statistics.compute(given[n], products[n]));

  const int block_rows = outputs_.pass.tiling.block_m;
  const Value extent = head.sequence.queries.extent;
  const auto store = [&](const Value& query, const Value& end, const Statistics& row) {
    context_.builder.in_lanes(sum_.leads_line(query_axis) & (tile_.first_column == 0) & within(query, end),
                              [&] { outputs_.statistics.store(head, query, row); });
  };
  for (std::size_t n = 0; n < lines.size(); ++n) {
    store(tile_.first_query + lines[n].index, extent, rows[n]);
    for (int down = 0; down < block_rows; down += context_.tiling.block_m)
      store(extent + down + lines[n].index, round_up(extent, block_rows), Statistics::weightless());
  }
  return rows;
}

}  // namespace attnjit::attention
