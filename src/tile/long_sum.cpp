#include "tile/long_sum.hpp"

#include "tile/shared_copy.hpp"
#include "tile/tensor_copy.hpp"

namespace attnjit::tile {

LongSum::LongSum(const RegisterTile& sums, const SharedTile& bulk)
    : sums_(sums), bulk_(bulk), has_bulk_(*sums.team().builder, ir::Type::pred) {
  while (factors_.size() < sums.layout().offsets(Axis::row).size())
    factors_.emplace_back(*sums.team().builder, Value(1.0F));
}

void LongSum::reset() const { has_bulk_.set(false); }

void LongSum::scale(const std::vector<Variable>& factors) const {
  for (std::size_t n = 0; n < factors.size(); ++n) factors_[n].set(factors_[n] * factors[n]);
}

void LongSum::gather() const {
  sums_.team().builder->when(has_bulk_, [&] {
    const RegisterTile bulk = operand_like(sums_, bulk_.dtype());
    load(bulk, bulk_);
    const std::vector<Value> factors = sums_.spread(Axis::row, {factors_.begin(), factors_.end()});
    const std::vector<Value> values = convert(bulk, DType::f32).values();
    for (std::size_t n = 0; n < values.size(); ++n)
      sums_.registers()[n].set(fma(values[n], factors[n], sums_.registers()[n]));
  });
}

void LongSum::relieve() const {
  ir::Builder& builder = *sums_.team().builder;
  builder.comment("Move the bulk of the sums out of the accumulators");
  wait_for_stores(builder);
  gather();
  const RegisterTile bulk = convert(sums_, bulk_.dtype());
  store(bulk_, bulk);
  sums_.combine(convert(bulk, DType::f32).values(), [](const Value& sum, const Value& moved) { return sum - moved; });
  builder.sync_warp();
  has_bulk_.set(true);
  for (const Variable& factor : factors_) factor.set(1.0F);
}

}  // namespace attnjit::tile
