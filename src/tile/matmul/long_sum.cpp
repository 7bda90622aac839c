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

LongSum::LongSum(const RegisterTile& sums, int piece)
    : sums_(sums), piece_(piece), has_bulk_(*sums.team().builder, ir::Type::pred) {
  while (factors_.size() < sums.layout().offsets(Axis::row).size())
    factors_.emplace_back(*sums.team().builder, Value(1.0F));
}

void LongSum::reset() const { has_bulk_.set(false); }

void LongSum::scale(const std::vector<Variable>& factors) const {
  for (std::size_t n = 0; n < factors.size(); ++n) factors_[n].set(factors_[n] * factors[n]);
}

// The warp synchronises after each piece, which also keeps the compiler from moving the next one's loads ahead.
void LongSum::for_pieces(const Place& place,
                         const std::function<void(const RegisterTile&, const Place&)>& visit) const {
  const int columns = sums_.layout().extent.column;
  for (int first = 0; first < columns; first += piece_ > 0 ? piece_ : columns) {
    if (piece_ > 0) {
      const auto& [matrix, first_row] = std::get<GlobalRows>(place);
      visit(sums_.columns(first, piece_), GlobalRows{matrix.from_column(first), first_row});
    } else {
      visit(sums_, place);
    }
    sums_.team().builder->sync_warp();
  }
}

void LongSum::add(const RegisterTile& sums, const RegisterTile& bulk, float sign) const {
  std::vector<Value> of_rows;
  of_rows.reserve(factors_.size());
  for (const Variable& factor : factors_) of_rows.push_back(sign < 0 ? -factor.get() : factor.get());
  const std::vector<Value> factors = sums.spread(Axis::row, of_rows);
  const std::vector<Value> values = convert(bulk, DType::f32).values();
  for (std::size_t n = 0; n < values.size(); ++n)
    sums.registers()[n].set(fma(values[n], factors[n], sums.registers()[n]));
}

void LongSum::gather(const Place& place) const {
  ir::Builder& builder = *sums_.team().builder;
  builder.when(has_bulk_, [&] {
    builder.comment("Take the bulk of the sums back");
    for_pieces(place, [&](const RegisterTile& sums, const Place& from) {
      const RegisterTile bulk = operand_like(sums, dtype_at(from));
      const auto* rows = std::get_if<GlobalRows>(&from);
      rows != nullptr ? load(bulk, rows->matrix, rows->first_row) : load(bulk, std::get<SharedTile>(from));
      add(sums, bulk, 1);
    });
  });
}

void LongSum::relieve(const Place& place, const std::vector<Value>& magnitudes) const {
  ir::Builder& builder = *sums_.team().builder;
  if (std::holds_alternative<SharedTile>(place)) wait_for_stores(builder);
  gather(place);

  builder.comment("Move the bulk of the sums out of the accumulators");
  for_pieces(place, [&](const RegisterTile& sums, const Place& to) {
    const RegisterTile scaled(sums.team(), sums.layout());
    scaled.assign(sums);
    const std::vector<Line> lines = scaled.lines(Axis::row);
    for (std::size_t n = 0; n < lines.size(); ++n) {
      factors_[n].set(magnitudes[n]);
      if (!magnitudes[n].is_constant())
        lines[n].update([&](const Value& sum) { return sum * reciprocal(magnitudes[n]); });
    }
    const RegisterTile bulk = convert(scaled, dtype_at(to));
    const auto* rows = std::get_if<GlobalRows>(&to);
    rows != nullptr ? store(rows->matrix, rows->first_row, bulk) : store(std::get<SharedTile>(to), bulk);
    add(sums, bulk, -1);
  });
  has_bulk_.set(true);
}

}  // namespace attnjit::tile
