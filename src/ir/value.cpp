#include "ir/value.hpp"

#include <bit>
#include <numbers>
#include <vector>

#include "ir/evaluate.hpp"
#include "ir/function_builder.hpp"
#include "ir/quantised.hpp"
#include "ir/verifier.hpp"
#include "support/error.hpp"

namespace attnjit::ir {
namespace {

bool is_integer(const Value& value) { return value.type() == Type::i32 || value.type() == Type::i64; }

Value constant(Type type, Word bits) {
  return {nullptr, {.type = type, .bits = type == Type::i32 ? static_cast<std::int32_t>(bits) : bits}};
}

Value promoted(const Value& value, Type other) {
  if (value.type() != Type::i32) return value;
  if (other == Type::i64) return widen(value);
  if (other == Type::f32 && value.is_constant()) return static_cast<float>(value.operand().bits);
  return value;
}

std::pair<Value, Value> unified(const Value& a, const Value& b) {
  return {promoted(a, b.type()), promoted(b, a.type())};
}

// Gives two operands one type, and swaps them if the first is a constant, so that constants end up on the right.
std::pair<Value, Value> commuted(const Value& a, const Value& b) {
  return a.is_constant() ? unified(b, a) : unified(a, b);
}

Value compute(Op op, Type result, const std::vector<Value>& operands, const Attributes& attributes = {}) {
  for (const Value& operand : operands) {
    if (!operand.is_constant()) return operand.builder()->reuse_or_emit(op, result, operands, attributes);
  }
  Instruction instruction{.op = op, .results = {{.type = result}}, .attributes = attributes};
  std::array<const Word*, 3> inputs{};
  for (const Value& operand : operands) {
    inputs[instruction.operands.size()] = &operand.operand().bits;
    instruction.operands.push_back(operand.operand());
  }
  verify_signature(instruction);
  Word bits = 0;
  evaluate(instruction, inputs, {&bits, 1});
  return constant(result, bits);
}

Value binary(Op op, const std::pair<Value, Value>& operands) {
  return compute(op, operands.first.type(), {operands.first, operands.second});
}

Value plus_constant(const Value& value, const Value& addend) {
  return addend.is(0) ? value : binary(Op::add, {value, addend});
}

// Splits an integer into its varying part and its constant, which is returned as a value of the same type.
std::pair<Value, Value> parts(const Value& value) {
  const auto [varying, addend] = split_constant(value);
  return {varying, constant(value.type(), addend)};
}

std::optional<int> exact_log2(const Value& value) {
  const auto bits = static_cast<std::uint64_t>(value.operand().bits);
  if (!value.is_constant() || !is_integer(value) || !std::has_single_bit(bits)) return std::nullopt;
  return std::countr_zero(bits);
}

// Rewrites `x + 3 < y + 8` as `x - y < 5`, so that all of a tile's elements compare one register with a constant.
Value comparison(Op op, const Value& left, const Value& right) {
  const auto [a, b] = unified(left, right);
  if (a.type() == Type::i32 && !(a.is_constant() && b.is_constant())) {
    const auto [difference, addend] = parts(a - b);
    return compute(op, Type::pred, {difference, -addend});
  }
  return compute(op, Type::pred, {a, b});
}

Value all_ones(Type type) { return constant(type, type == Type::pred ? 1 : -1); }

// The search goes only a few definitions deep, since each definition may be reached by many paths.
std::uint32_t possible_bits(const Value& value, int depth) {
  constexpr std::uint32_t unknown = ~0U;
  if (value.is_constant()) return static_cast<std::uint32_t>(value.operand().bits);
  if (depth == 0) return unknown;
  const Instruction& definition = value.builder()->definition(value.operand());
  const auto bits = [&](int index) { return possible_bits({value.builder(), definition.operands[index]}, depth - 1); };
  const bool by_constant = definition.operands.size() == 2 && definition.operands[1].is_constant() && bits(1) < 32;
  switch (definition.op) {
    case Op::thread_index: return value.builder()->target().threads_per_block - 1;
    case Op::bit_and: return bits(0) & bits(1);
    case Op::shift_left: return by_constant ? bits(0) << bits(1) : unknown;
    case Op::shift_right: return by_constant ? bits(0) >> bits(1) : unknown;
    case Op::add: {
      const std::uint32_t a = bits(0);
      const std::uint32_t b = bits(1);
      return (a & b) == 0 ? a | b : a | b | unknown << std::countr_zero(a & b);
    }
    default: return unknown;
  }
}

}  // namespace

std::uint32_t possible_bits(const Value& value) { return possible_bits(value, 8); }

Variable::Variable(FunctionBuilder& builder, Type type)
    : builder_(&builder), operand_(builder.new_register(type, true)) {}

Variable::Variable(FunctionBuilder& builder, const Value& initial) : Variable(builder, initial.type()) { set(initial); }

Value Variable::get() const { return builder_->emit(Op::copy, {operand_.type}, {{builder_, operand_}})[0]; }

void Variable::set(const Value& value) const {
  const Value source = promoted(value, operand_.type);
  builder_->append({.op = Op::copy, .results = {operand_}, .operands = {builder_->own(source)}});
}

std::pair<Value, Word> split_constant(const Value& value) {
  if (value.is_constant()) return {constant(value.type(), 0), value.operand().bits};
  const Instruction& definition = value.builder()->definition(value.operand());
  if (definition.op != Op::add || !definition.operands[1].is_constant()) return {value, 0};
  return {{value.builder(), definition.operands[0]}, definition.operands[1].bits};
}

Value operator+(const Value& a, const Value& b) {
  const auto [left, right] = commuted(a, b);
  if (!is_integer(left) || left.is_constant()) return binary(Op::add, {left, right});
  const auto [x, x_addend] = parts(left);
  const auto [y, y_addend] = parts(right);
  return plus_constant(y.is(0) ? x : binary(Op::add, {x, y}), x_addend + y_addend);
}

Value operator-(const Value& a, const Value& b) {
  const auto [left, right] = unified(a, b);
  if (!is_integer(left) || (left.is_constant() && right.is_constant())) return binary(Op::subtract, {left, right});
  const auto [x, x_addend] = parts(left);
  const auto [y, y_addend] = parts(right);
  if (x.operand() == y.operand()) return x_addend - y_addend;
  return plus_constant(y.is(0) ? x : binary(Op::subtract, {x, y}), x_addend - y_addend);
}

Value operator-(const Value& a) { return (is_integer(a) ? Value(0) : Value(-0.0F)) - a; }

Value operator*(const Value& a, const Value& b) {
  const auto [left, right] = commuted(a, b);
  if (!is_integer(left) || left.is_constant() || !right.is_constant()) return binary(Op::multiply, {left, right});
  if (right.is(0)) return right;
  const auto [x, addend] = parts(left);
  const std::optional<int> shift = exact_log2(right);
  return plus_constant(shift ? x << *shift : binary(Op::multiply, {x, right}), addend * right);
}

Value operator/(const Value& a, const Value& b) {
  const auto [left, right] = unified(a, b);
  const std::optional<int> shift = exact_log2(right);
  return shift ? left >> *shift : binary(Op::divide, {left, right});
}

Value operator%(const Value& a, const Value& b) {
  const auto [left, right] = unified(a, b);
  return exact_log2(right) ? left & (right - 1) : binary(Op::remainder, {left, right});
}

Value operator<<(const Value& a, const Value& bits) { return bits.is(0) ? a : binary(Op::shift_left, {a, bits}); }
Value operator>>(const Value& a, const Value& bits) {
  if (bits.is(0)) return a;
  const Value shifted = binary(Op::shift_right, {a, bits});
  return shifted.type() == Type::i32 && possible_bits(shifted) == 0 ? 0 : shifted;
}

Value rotate_left(const Value& a, const Value& bits) { return bits.is(0) ? a : binary(Op::rotate_left, {a, bits}); }

Value multiply_wide(const Value& a, const Value& b) { return compute(Op::multiply_wide, Type::i64, {a, b}); }

Value operator&(const Value& a, const Value& b) {
  const auto [left, right] = commuted(a, b);
  if (right.is(0)) return right;
  if (right.is_constant() && right.type() == Type::i32) {
    const std::uint32_t kept = possible_bits(left) & possible_bits(right);
    if (kept == 0) return 0;
    if (kept == possible_bits(left)) return left;
  }
  return right.operand() == all_ones(right.type()).operand() ? left : binary(Op::bit_and, {left, right});
}

Value operator|(const Value& a, const Value& b) {
  const auto [left, right] = commuted(a, b);
  if (right.is(0)) return left;
  return right.operand() == all_ones(right.type()).operand() ? right : binary(Op::bit_or, {left, right});
}

Value operator^(const Value& a, const Value& b) {
  const auto [left, right] = commuted(a, b);
  return right.is(0) ? left : binary(Op::bit_xor, {left, right});
}

Value operator!(const Value& a) { return a ^ Value(true); }

Value operator<(const Value& a, const Value& b) { return comparison(Op::less, a, b); }
Value operator<=(const Value& a, const Value& b) { return comparison(Op::less_equal, a, b); }
Value operator>(const Value& a, const Value& b) { return b < a; }
Value operator>=(const Value& a, const Value& b) { return b <= a; }
Value operator==(const Value& a, const Value& b) { return comparison(Op::equal, a, b); }
Value operator!=(const Value& a, const Value& b) { return comparison(Op::not_equal, a, b); }

Value within(const Value& index, const Value& count) {
  const auto [left, right] = unified(index, count);
  return compute(Op::below, Type::pred, {left, right});
}

Value min(const Value& a, const Value& b) { return binary(Op::min, commuted(a, b)); }
Value max(const Value& a, const Value& b) { return binary(Op::max, commuted(a, b)); }

Value select(const Value& condition, const Value& chosen, const Value& otherwise) {
  const auto [a, b] = unified(chosen, otherwise);
  if (condition.is_constant()) return condition.is(0) ? b : a;
  return compute(Op::select, a.type(), {condition, a, b});
}

Value fma(const Value& a, const Value& b, const Value& c) { return compute(Op::fma, Type::f32, {a, b, c}); }
Value abs(const Value& a) { return compute(Op::abs, Type::f32, {a}); }
Value exp2(const Value& a) { return compute(Op::exp2, Type::f32, {a}); }
Value log2(const Value& a) { return compute(Op::log2, Type::f32, {a}); }
Value reciprocal(const Value& a) { return compute(Op::reciprocal, Type::f32, {a}); }

Value sqrt(const Value& a) { return compute(Op::sqrt, Type::f32, {a}); }

Value tanh(const Value& a) {
  if (a.is_constant() || a.builder()->target().has(Feature::tanh)) return compute(Op::tanh, Type::f32, {a});
  // Near zero the quotient loses its precision by cancellation, so a Taylor series takes over there.
  const Value square = a * a;
  const Value series = fma(a * square, fma(square, fma(square, -17.0F / 315, 2.0F / 15), -1.0F / 3), a);
  const Value quotient = fma(reciprocal(exp2(a * (2 * std::numbers::log2e_v<float>)) + 1), -2.0F, 1.0F);
  return select(square < 0x1p-4F, series, quotient);
}

Value as_float(const Value& integer) { return compute(Op::to_float, Type::f32, {integer}); }

Value as_integer(const Value& real) { return compute(Op::to_integer, Type::i32, {real}); }

Value bit_cast(const Value& a, Type type) { return a.type() == type ? a : compute(Op::bit_cast, type, {a}); }

Value widen(const Value& a) {
  if (a.type() == Type::i64) return a;
  const auto [varying, addend] = split_constant(a);
  return compute(Op::widen, Type::i64, {varying}) + Value(addend);
}

Value narrow(const Value& a) { return a.type() == Type::i32 ? a : compute(Op::narrow, Type::i32, {a}); }
Value concatenate(const Value& low, const Value& high) { return compute(Op::concatenate, Type::i64, {low, high}); }

Value pack(const Value& low, const Value& high, DType dtype) {
  const FunctionBuilder* builder = (low.is_constant() ? high : low).builder();
  if (dtype == DType::f16 || builder == nullptr || builder->target().has(Feature::paired_conversions))
    return compute(Op::pack, Type::i32, {low, high}, {.dtype = dtype});
  const auto rounded = [](const Value& number) {
    const Value bits = bit_cast(number, Type::i32);
    return select((bits & 0x7fffffff) <= 0x7f800000, (bits + (bits >> 16 & 1) + 0x7fff) >> 16, 0x7fff);
  };
  return rounded(low) | rounded(high) << 16;
}

Value unpack(const Value& word, int index, DType dtype) {
  if (is_quantised(dtype) && (word.is_constant() || !word.builder()->target().has_fp8(dtype)))
    return decode_byte(word, index, dtype);
  return compute(Op::unpack, Type::f32, {word}, {.index = index, .dtype = dtype});
}

Value permute(const Value& low, const Value& high, const Value& picks) {
  return compute(Op::permute, Type::i32, {low, high, picks});
}

Value pack(const std::array<Value, 4>& numbers, DType dtype) {
  const Value upper = compute(Op::push_bytes, Type::i32, {numbers[2], numbers[3], 0}, {.dtype = dtype});
  return compute(Op::push_bytes, Type::i32, {numbers[0], numbers[1], upper}, {.dtype = dtype});
}

}  // namespace attnjit::ir
