#include "attention/statistics.hpp"

#include <numbers>

#include "attention/sinks.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Beyond this a float32 lse is too coarse to normalise its row, and an exponent could overflow. Such a row gets no
// weights, as does one that saw no key.
constexpr float coarsest_lse = 0x1p22F;

}  // namespace

Statistics Statistics::weightless() { return {-infinity, 0.0F}; }

QueryStatistics::QueryStatistics(const KernelContext& context, const BackwardPass& pass)
    : context_(context), pass_(pass), blocks_(context, pass), lse_(context, "lse"), dlse_(context, "dlse") {}

Statistics QueryStatistics::compute(const Head& head, const Value& query, const Value& product) const {
  const Value exists = within(query, head.sequence.queries.count);
  const auto read = [&](const RowTensor& tensor) {
    return context_.builder.load_global(tensor.address(head, query), ir::Type::f32, 4, exists & tensor.given())[0];
  };
  const Value exponent = read(lse_) * -std::numbers::log2e_v<float>;
  const Value none = (!exists) | (abs(exponent) > coarsest_lse);
  return {select(none, Statistics::weightless().bias, exponent), select(none, 0.0F, product - read(dlse_))};
}

Value QueryStatistics::place(const Head& head, const Value& query) const {
  return blocks_.statistics(blocks_.id(head, query / blocks_.rows())) + query % blocks_.rows() * 4;
}

void QueryStatistics::store(const Head& head, const Value& query, const Statistics& row) const {
  context_.builder.store_global(place(head, query), {row.bias}, 4);
  context_.builder.store_global(place(head, query) + QueryBlocks::deltas_offset(blocks_.rows()), {row.delta}, 4);
  store_sink_term(context_, pass_, head, query, row.bias, row.delta);
}

Statistics QueryStatistics::load(const Head& head, const Value& query) const {
  const Value exists = within(query, head.sequence.queries.count);
  const auto read = [&](int offset) {
    return context_.builder.load_global(place(head, query) + offset, ir::Type::f32, 4, exists)[0];
  };
  return {select(exists, read(0), Statistics::weightless().bias), read(QueryBlocks::deltas_offset(blocks_.rows()))};
}

}  // namespace attnjit::attention
