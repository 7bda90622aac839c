#include "tile/matmul/long_sum.hpp"

#include "tile/copy/shared_copy.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::tile {
namespace {

DType dtype_at(const LongSum::Place& place) {
  const auto* shared = std::get_if<SharedTile>(&place);
  return shared != nullptr ? shared->dtype() : std::get<LongSum::GlobalRows>(place).matrix.dtype;
}

}  // namespace

// A narrow unit's accumulators hold only 14 bits, and a truncating unit loses about 2⁻²² of the sum in each
// instruction, always towards zero. `multiply_add` adds a single warp's products of floats and of fp8 outside the
// matrix unit, so only a warpgroup needs the lower limit.
int LongSum::most_terms(const Team& team, DType operands) {
  const ir::Summation summation = team.instruction(operands).summation;
  if (summation == ir::Summation::rounded || operands == DType::f32) return 0;
  return summation == ir::Summation::narrow && team.unit == MatrixUnit::warpgroup ? 2048 : 16384;
}

LongSum::LongSum(const RegisterTile& sums) : sums_(sums), has_bulk_(*sums.team().builder, ir::Type::pred) {
  while (factors_.size() < sums.layout().offsets(Axis::row).size())
    factors_.emplace_back(*sums.team().builder, Value(1.0F));
}

void LongSum::reset() const { has_bulk_.set(false); }

void LongSum::scale(const std::vector<Variable>& factors) const {
  for (std::size_t n = 0; n < factors.size(); ++n) factors_[n].set(factors_[n] * factors[n]);
}

void LongSum::add(const RegisterTile& bulk, float sign) const {
  std::vector<Value> of_rows;
  of_rows.reserve(factors_.size());
  for (const Variable& factor : factors_) of_rows.push_back(sign < 0 ? -factor.get() : factor.get());
  const std::vector<Value> factors = sums_.spread(Axis::row, of_rows);
  const std::vector<Value> values = convert(bulk, DType::f32).values();
  for (std::size_t n = 0; n < values.size(); ++n)
    sums_.registers()[n].set(fma(values[n], factors[n], sums_.registers()[n]));
}

void LongSum::gather(const Place& place) const {
  ir::Builder& builder = *sums_.team().builder;
  builder.when(has_bulk_, [&] {
    builder.comment("Take the bulk of the sums back");
    const RegisterTile bulk = operand_like(sums_, dtype_at(place));
    const auto* rows = std::get_if<GlobalRows>(&place);
    rows != nullptr ? load(bulk, rows->matrix, rows->first_row) : load(bulk, std::get<SharedTile>(place));
    add(bulk, 1);
    builder.sync_warp();
  });
}

void LongSum::relieve(const Place& place, const std::vector<Value>& magnitudes) const {
  ir::Builder& builder = *sums_.team().builder;
  const auto* rows = std::get_if<GlobalRows>(&place);
  if (rows == nullptr) wait_for_stores(builder);
  gather(place);

  builder.comment("Move the bulk of the sums out of the accumulators");
  const RegisterTile scaled(sums_.team(), sums_.layout());
  scaled.assign(sums_);
  const std::vector<Line> lines = scaled.lines(Axis::row);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    factors_[n].set(magnitudes[n]);
    if (!magnitudes[n].is_constant())
      lines[n].update([&](const Value& sum) { return sum * reciprocal(magnitudes[n]); });
  }
  const RegisterTile bulk = convert(scaled, dtype_at(place));
  rows != nullptr ? store(rows->matrix, rows->first_row, bulk) : store(std::get<SharedTile>(place), bulk);
  add(bulk, -1);
  builder.sync_warp();
  has_bulk_.set(true);
}

}  // namespace attnjit::tile
