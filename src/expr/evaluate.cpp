#include "expr/evaluate.hpp"

#include <numbers>

#include "support/error.hpp"

namespace attnjit::expr {
namespace {

constexpr float log2e = std::numbers::log2e_v<float>;

Value magnitude(const Value& integer) { return max(integer, -integer); }

// The IR divides and shifts only numbers that aren't negative. Complementing a negative number before the operation,
// and the result after it, gives a quotient that is rounded down.
Value complemented_if_negative(const Value& number, const Value& sign) { return number ^ select(sign < 0, -1, 0); }

// The magnitude of the lowest integer wraps around to itself. That is still right, since the IR's division reads it as
// unsigned.
Value divisor_of(const Value& b) { return select(b == 0, 1, magnitude(b)); }

Value shift_count(const Value& count) { return narrow(count) & (count.type() == ir::Type::i64 ? 63 : 31); }

Value quotient(const Value& a, const Value& b) {
  const Value size = magnitude(a) / divisor_of(b);
  return select(b == 0, 0, select((a < 0) ^ (b < 0), -size, size));
}

Value remainder(const Value& a, const Value& b) {
  const Value size = magnitude(a) % divisor_of(b);
  return select(a < 0, -size, size);
}

Value choose(const Value& condition, const Value& a, const Value& b) {
  return a.type() == ir::Type::pred ? (condition & a) | ((!condition) & b) : select(condition, a, b);
}

}  // namespace

Value operate(Op op, const std::vector<Value>& operands) {
  const Value& a = operands.front();
  const Value& b = operands.back();
  const bool real = a.type() == ir::Type::f32;
  switch (op) {
    case Op::truncate: return min(max(as_integer(a), -far), far);
    case Op::negate: return -a;
    case Op::abs: return real ? abs(a) : magnitude(a);
    case Op::exp: return exp2(a * log2e);
    case Op::log: return log2(a) * std::numbers::ln2_v<float>;
    case Op::tanh: return tanh(a);
    case Op::sigmoid: return reciprocal(exp2(a * -log2e) + 1);
    case Op::sqrt: return sqrt(a);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return real ? a * reciprocal(b) : quotient(a, b);
    case Op::remainder: return remainder(a, b);
    case Op::floor_divide: return complemented_if_negative(complemented_if_negative(a, a) / b, a);
    case Op::min: return min(a, b);
    case Op::max: return max(a, b);
    case Op::shift_left: return a << shift_count(b);
    case Op::shift_right: return complemented_if_negative(complemented_if_negative(a, a) >> shift_count(b), a);
    case Op::bit_and:
    case Op::logical_and: return a & b;
    case Op::bit_or:
    case Op::logical_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::equal: return a == b;
    case Op::logical_not: return !a;
    case Op::select: return choose(a, operands[1], b);
    default: internal_error("node {} is no operator", static_cast<int>(op));
  }
}

Value converted(const Value& number, Type type) {
  const Value whole = number.type() == ir::Type::pred ? select(number, 1, 0) : number;
  if (type == Type::real) return as_float(whole);
  if (type == Type::wide) return widen(whole);
  return whole.type() == ir::Type::i64 ? narrow(min(max(whole, -far), far)) : whole;
}

Value Evaluator::operator()(const Expression& expression) {
  if (const auto found = known_.find(expression.node()); found != known_.end()) return found->second.second;
  const Value value = compute(expression);
  known_.emplace(expression.node(), std::pair(expression, value));
  return value;
}

std::vector<Value> Evaluator::operands(const Expression& expression) {
  std::vector<Value> values;
  for (const Expression& operand : expression->operands) values.push_back((*this)(operand));
  return values;
}

Value Evaluator::compute(const Expression& expression) {
  const Op op = expression->op;
  if (op == Op::value) return expression->value;
  if (op == Op::variable) return variables_.at(expression->name);
  if (op == Op::load) return load_(*expression.node(), operands(expression));
  if (op == Op::convert)
    return expression->type == Type::real ? to_real(expression[0])
                                          : converted((*this)(expression[0]), expression->type);

  const bool sums_floats = expression->type == Type::real && (op == Op::add || op == Op::subtract);
  for (const int side : {1, 0}) {
    if (!sums_floats || expression[side]->op != Op::multiply) continue;
    const std::vector<Value> factors = operands(expression[side]);
    const Value other = (*this)(expression[1 - side]);
    if (op == Op::add) return fma(factors[0], factors[1], other);
    return side == 1 ? fma(-factors[0], factors[1], other) : fma(factors[0], factors[1], -other);
  }
  return operate(op, operands(expression));
}

// Converts an integer to a float. The positions within a tile differ by small constants, so the constant is added after
// the conversion, and they all share one conversion instruction.
Value Evaluator::to_real(const Expression& number) {
  constexpr ir::Word tile_reach = 1024;
  if (number->type == Type::boolean) return select((*this)(number), 1.0F, 0.0F);
  if (number->op == Op::abs) return abs(to_real(number[0]));
  const auto [varying, constant] = split_constant((*this)(number));
  if (constant == 0 || std::abs(constant) > tile_reach) return as_float((*this)(number));
  return as_float(varying) + static_cast<float>(constant);
}

}  // namespace attnjit::expr
