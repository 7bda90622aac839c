#include "attention/backward/common/statistics.hpp"

#include <numbers>

#include "attention/backward/common/sink_gradient.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/row_products.hpp"

namespace attnjit::attention {
namespace {

// A row is coarse if its lse is at least this large in magnitude. Rounding such an lse and its bias can put an error of
// 2⁻¹³ into the weights, which would show in f16.
constexpr float coarse_lse = 0x1p10F;

// An lse of at least this magnitude is too inexact to normalise its row without its residual. Such a row then gets no
// weights, like one that saw no key.
constexpr float coarsest_lse = 0x1p22F;

// A true residual is at most this fraction of its lse, which is that number's last place. A larger one is ignored.
constexpr float largest_residual = 0x1p-23F;

}  // namespace

int Statistics::offset(Field field, int rows) {
  return static_cast<int>(std::ranges::find(fields, field) - fields.begin()) * rows * 4;
}

Statistics Statistics::weightless() { return {-infinity, 0.0F, 0.0F, 0.0F}; }

// No true weight is over 1, so a coarse row's shifted logits are clamped to 0. That keeps the weights finite even if a
// huge score differs from forward's in its last place. The clamp loses no NaN, since such a row's bias is NaN too.
Value Statistics::shift(const Value& score, const Value& factor) const {
  const Value shifted = fma(score, factor, -lse) - residual;
  return select(lse != 0, min(shifted, 0.0F), shifted);
}

QueryStatistics::QueryStatistics(const KernelContext& context, const BackwardPass& pass)
    : context_(context), pass_(pass), blocks_(context, pass), forward_(context), dlse_(context, TensorId::dlse) {}

QueryStatistics::Given QueryStatistics::read(const Head& head, const Value& query) const {
  const Value exists = within(query, head.sequence.queries.count);
  const std::vector<Value> row = row_indices(head, query);
  return {exists, forward_.lse.load(row, exists), forward_.residual.load(row, exists), dlse_.load(row, exists)};
}

Statistics QueryStatistics::compute(const Given& given, const Value& product) const {
  const auto& [exists, lse, residual, dlse] = given;
  const Value none = (!exists) | (abs(lse) >= select(forward_.residual.given(), infinity, coarsest_lse));
  const Value coarse = (!none) & (abs(lse) >= coarse_lse);
  return {
      .bias = select(none, Statistics::weightless().bias, select(coarse, 0.0F, lse * -std::numbers::log2e_v<float>)),
      .delta = select(none, 0.0F, product - dlse),
      .lse = select(coarse, lse, 0.0F),
      .residual = select(coarse & (abs(residual) <= abs(lse) * largest_residual), residual, 0.0F)};
}

void QueryStatistics::compute_block(const tile::Team& team, const Head& head, const Value& first_query,
                                    const std::function<void(const Value&, const Statistics&)>& use) const {
  context_.builder.comment("Each query's bias and delta");
  const std::array matrices{StridedTensor(context_, TensorId::o)[head], StridedTensor(context_, TensorId::dout)[head]};
  const tile::Offset extent{blocks_.rows(), round_up(context_.variant.head_dim_v, 2 * tile::square)};
  for_row_products(team, matrices, first_query, extent, [&](const tile::RowProduct& product) {
    const Given given = read(head, select(product.is_own, first_query + product.row, -1));
    const Statistics row = compute(given, product.compute());
    context_.builder.in_lanes(product.is_own, [&] { use(product.row, row); });
  });
}

Value QueryStatistics::place(const Head& head, const Value& query) const {
  return blocks_.statistics(blocks_.id(head, query / blocks_.rows())) + query % blocks_.rows() * 4;
}

void QueryStatistics::store(const Head& head, const Value& query, const Statistics& row) const {
  for (const Statistics::Field field : Statistics::fields)
    context_.builder.store_global(place(head, query) + Statistics::offset(field, blocks_.rows()), {row.*field}, 4);
  store_sink_term(context_, pass_, head, query, row);
}

std::vector<Statistics> QueryStatistics::load(const tile::RegisterTile& like, const Head& head,
                                              const Value& first_query) const {
  std::vector<Statistics> rows;
  for (const tile::Line& line : like.lines(tile::Axis::row)) {
    const Value query = select(head.has_head_in(line.index), first_query + head.query_in(line.index), -1);
    rows.push_back(load(head.head_in(line.index), query));
  }
  return rows;
}

Statistics QueryStatistics::load(const Head& head, const Value& query) const {
  const Value exists = within(query, head.sequence.queries.count);
  Statistics row;
  for (const Statistics::Field field : Statistics::fields) {
    const Value address = place(head, query) + Statistics::offset(field, blocks_.rows());
    row.*field = context_.builder.load_global(address, ir::Type::f32, 4, exists)[0];
  }
  row.bias = select(exists, row.bias, Statistics::weightless().bias);
  return row;
}

}  // namespace attnjit::attention
