#include "tile/layout/register_tile.hpp"

#include <algorithm>

#include "support/error.hpp"

namespace attnjit::tile {

Value Line::reduce(Combine combine) const {
  // Two independent chains hide the latency of each step, at the cost of one more register.
  std::vector<Value> chains;
  for (std::size_t n = 0; n < elements.size(); ++n) {
    if (n < 2) {
      chains.push_back(elements[n]);
    } else {
      chains[n % 2] = combine(chains[n % 2], elements[n]);
    }
  }
  return chains.size() == 1 ? chains[0] : combine(chains[0], chains[1]);
}

void Line::update(const std::function<Value(const Value&)>& change) const {
  for (const Variable& element : elements) element.set(change(element));
}

RegisterTile::RegisterTile(const Team& team, Layout layout, DType dtype)
    : team_(team), layout_(std::move(layout)), dtype_(dtype) {
  const std::size_t count = layout_.elements.size() * size_of(dtype) / 4;
  registers_.reserve(count);
  while (registers_.size() < count)
    registers_.emplace_back(*team.builder, dtype == DType::f32 ? ir::Type::f32 : ir::Type::i32);
}

RegisterTile RegisterTile::columns(int first, int count) const {
  RegisterTile part = *this;
  part.layout_.extent.column = count;
  part.layout_.elements.clear();
  part.registers_.clear();
  for (std::size_t n = 0; n < layout_.elements.size(); ++n) {
    const Offset element = layout_.elements[n];
    if (element.column < first || element.column >= first + count) continue;
    part.layout_.elements.push_back({element.row, element.column - first});
    if (n * size_of(dtype_) % 4 == 0) part.registers_.push_back(at(element));
  }
  return part;
}

const Variable& RegisterTile::at(Offset offset) const {
  return registers_[layout_.index_of(offset) * size_of(dtype_) / 4];
}

Point RegisterTile::warp_origin() const { return position_of(team_.warp, layout_.warps); }
Point RegisterTile::origin() const { return warp_origin() + position_of(team_.builder->lane(), layout_.lanes); }

void RegisterTile::assign(const RegisterTile& source) const {
  ensure(source.layout_.lanes == layout_.lanes && source.layout_.extent == layout_.extent &&
             (source.dtype_ == dtype_ || source.dtype_ == DType::f32 || dtype_ == DType::f32),
         "assigning unlike tiles");
  const std::vector<Variable>& from = source.registers_;
  for (std::size_t n = 0; n < registers_.size(); ++n) {
    const auto byte = [&](int index) { return source.at(layout_.elements[4 * n + index]).get(); };
    if (source.dtype_ == dtype_) {
      registers_[n].set(from[n]);
    } else if (is_fp8(dtype_)) {
      registers_[n].set(ir::pack({byte(0), byte(1), byte(2), byte(3)}, dtype_));
    } else {
      registers_[n].set(dtype_ == DType::f32 ? unpack(from[n / 2], static_cast<int>(n % 2), source.dtype_)
                                             : pack(from[2 * n], from[2 * n + 1], dtype_));
    }
  }
}

// The product by 1 - 2¹⁶ has room for only a number's top eight bits, so it rounds the number to them. The fma takes
// those bits out again, exactly. Adding half a unit to the float's bits takes one instruction less.
void RegisterTile::assign_factor(const RegisterTile& source, NaNs nans) const {
  if (dtype_ != DType::bf16 || source.dtype_ != DType::f32 || team_.builder->target().has(ir::Feature::fast_bf16))
    return assign(source);
  const auto rounded = [nans](const Value& number) {
    if (nans == NaNs::may_vanish) return bit_cast(number, ir::Type::i32) + 0x8000;
    return bit_cast(fma(number, 0x1p16F, number * (1 - 0x1p16F)), ir::Type::i32);
  };
  for (std::size_t n = 0; n < registers_.size(); ++n)
    registers_[n].set(
        permute(rounded(source.registers_[2 * n]), rounded(source.registers_[2 * n + 1]), ir::high_halves));
}

void RegisterTile::fill(const Value& value) const {
  for (const Variable& element : registers_) element.set(value);
}

void RegisterTile::scale(const Value& factor) const {
  if (factor.is(ir::to_word(1.0F))) return;
  for (const Variable& element : registers_) element.set(element * factor);
}

std::vector<Point> RegisterTile::positions() const {
  const Point base = origin();
  std::vector<Point> result;
  result.reserve(layout_.elements.size());
  for (const Offset element : layout_.elements) result.push_back(base + element);
  return result;
}

std::vector<Value> RegisterTile::spread(Axis axis, const std::vector<Value>& per_line) const {
  const std::vector<int> offsets = layout_.offsets(axis);
  std::vector<Value> result;
  result.reserve(layout_.elements.size());
  for (const Offset element : layout_.elements) {
    result.push_back(per_line.at(std::ranges::find(offsets, along(axis, element)) - offsets.begin()));
  }
  return result;
}

void RegisterTile::combine(const std::vector<Value>& others,
                           const std::function<Value(const Value&, const Value&)>& change) const {
  for (std::size_t n = 0; n < registers_.size(); ++n) registers_[n].set(change(registers_[n], others.at(n)));
}

std::vector<Line> RegisterTile::lines(Axis axis) const {
  const Value base = along(axis, origin());
  std::vector<Line> result;
  for (const int offset : layout_.offsets(axis)) {
    Line& line = result.emplace_back(Line{base + offset, {}});
    for (std::size_t n = 0; n < registers_.size(); ++n) {
      if (along(axis, layout_.elements[n]) == offset) line.elements.push_back(registers_[n]);
    }
  }
  return result;
}

int RegisterTile::lane_bits_within(Axis axis) const {
  ensure(std::ranges::none_of(
             layout_.warps, [&](const Digit& digit) { return digit.count > 1 && along(other(axis), digit.step) != 0; }),
         "a line that is spread over several warps can't be reduced");
  int bits = 0;
  int place = 1;
  for (const Digit& digit : layout_.lanes) {
    if (along(axis, digit.step) == 0) bits |= (digit.count - 1) * place;
    place *= digit.count;
  }
  return bits;
}

Value RegisterTile::across_lanes(Axis axis, const Value& value, Combine combine) const {
  return over_lanes(*team_.builder, value, lane_bits_within(axis), combine);
}

Value RegisterTile::leads_line(Axis axis) const { return (team_.builder->lane() & lane_bits_within(axis)) == 0; }

RegisterTile operand_like(const RegisterTile& like, DType dtype) {
  return {like.team(), is_fp8(dtype) ? by_rows(like.layout()) : like.layout(), dtype};
}

RegisterTile convert(const RegisterTile& source, DType dtype) {
  if (source.dtype() == dtype) return source;
  RegisterTile result = operand_like(source, dtype);
  result.assign(source);
  return result;
}

RegisterTile to_factor(const RegisterTile& source, DType dtype, NaNs nans) {
  if (source.dtype() == dtype) return source;
  RegisterTile result = operand_like(source, dtype);
  result.assign_factor(source, nans);
  return result;
}

}  // namespace attnjit::tile
