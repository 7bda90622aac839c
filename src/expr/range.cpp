#include "expr/range.hpp"

#include <algorithm>
#include <limits>

namespace attnjit::expr {
namespace {

Range hull(const Range& a, const Range& b) { return {both(a.low, b.low, ir::min), both(a.high, b.high, ir::max)}; }

// Returns the range of an operator that is monotonic in each operand, so that its extremes are at the four corners.
Range from_corners(Op op, const Range& a, const Range& b) {
  const auto corner = [op](const std::optional<Value>& x, const std::optional<Value>& y) {
    const auto value = both(x, y, [op](const Value& left, const Value& right) { return operate(op, {left, right}); });
    return Range{value, value};
  };
  return hull(hull(corner(a.low, b.low), corner(a.low, b.high)), hull(corner(a.high, b.low), corner(a.high, b.high)));
}

// Returns whether a wide range has both its ends, and they fit signed integers of this many bits.
Value fits(const Range& a, int bits) {
  const std::int64_t half = std::int64_t{1} << (bits - 1);
  return a.low && a.high ? (*a.low >= -half) & (*a.high < half) : false;
}

template <class Integer>
Range or_anything(const Value& holds, const Range& a) {
  if (!a.low || !a.high) return {};
  using Limits = std::numeric_limits<Integer>;
  return {select(holds, *a.low, Limits::min()), select(holds, *a.high, Limits::max())};
}

Range magnitude(const Range& a) {
  return {either(either(a.low, (-a).low, ir::max), 0, ir::max), both(a.high, (-a).high, ir::max)};
}

Range unchecked(Op op, const Range& a, const Range& b) {
  if (op == Op::abs) return magnitude(a);
  if (op == Op::add) return a + b;
  return op == Op::subtract ? a + -b : from_corners(op, a, b);
}

// Returns the range of a remainder. If all dividends have the same quotient, the remainder rises with the dividend;
// otherwise it can be anything that the divisor and the signs allow.
Range remainder(const Range& a, const Value& divisor) {
  const Value most = max(operate(Op::abs, {divisor}) - 1, 0);
  if (!a.low || !a.high) return {-most, most};
  const auto of = [&](Op op, const Value& end) { return operate(op, {end, divisor}); };
  const Value rises = of(Op::divide, *a.low) == of(Op::divide, *a.high);
  return {select(rises, of(Op::remainder, *a.low), select(*a.low < 0, -most, 0)),
          select(rises, of(Op::remainder, *a.high), select(*a.high > 0, most, 0))};
}

Range comparison(Op op, const Range& a, const Range& b) {
  const auto compare = [op](const Value& x, const Value& y) { return operate(op, {x, y}); };
  return {both(a.high, b.low, compare).value_or(false), both(a.low, b.high, compare).value_or(true)};
}

Range conjunction(const Range& a, const Range& b) {
  return {both(a.low, b.low, std::bit_and{}), both(a.high, b.high, std::bit_and{})};
}

}  // namespace

bool RangeAnalysis::is_point(const Expression& expression) const {
  return std::ranges::none_of(intervals_, [&](const auto& entry) { return expression.uses(entry.first); });
}

void RangeAnalysis::assume(const Expression& expression, const Range& range) {
  known_.emplace(expression.node(), std::pair(expression, range));
  has_assumptions_ = true;
}

Range RangeAnalysis::operator()(const Expression& expression) {
  if (is_point(expression)) return {point(expression), point(expression)};
  if (const auto found = known_.find(expression.node()); found != known_.end()) return found->second.second;
  Range range;
  if (expression->type == Type::integer || expression->type == Type::wide) range = of_integer(expression);
  if (expression->type == Type::boolean) range = of_condition(expression);
  known_.emplace(expression.node(), std::pair(expression, range));
  return range;
}

// Returns the range of an arithmetic operator. Arithmetic on positions doesn't overflow, but that on a tensor's
// elements may, and a result that may wrap around gets the whole range of its type.
Range RangeAnalysis::arithmetic(Op op, Type type, const Range& a, const Range& b) const {
  if (type == Type::integer && !has_assumptions_) return unchecked(op, a, b);
  const Range x = converted(a, Type::wide);
  const Range y = converted(b, Type::wide);
  const Range result = unchecked(op, x, y);
  if (type == Type::integer) return or_anything<int>(fits(result, 31), converted(result, type));
  const int bits = op == Op::multiply ? 32 : 63;
  return or_anything<std::int64_t>(fits(x, bits) & fits(y, bits), result);
}

Range RangeAnalysis::of_integer(const Expression& expression) {
  const Type type = expression->type;
  const auto in = [&](int operand) { return (*this)(expression[operand]); };
  switch (const Op op = expression->op) {
    case Op::variable: return intervals_.at(expression->name);
    case Op::convert:
      if (expression[0]->type != Type::boolean) return converted(in(0), type);
      return converted(Range{surely(expression[0]), possibly(expression[0])}, type);
    case Op::negate: return arithmetic(Op::subtract, type, {0, 0}, in(0));
    case Op::abs: return arithmetic(op, type, in(0), in(0));
    case Op::add:
    case Op::subtract:
    case Op::multiply: return arithmetic(op, type, in(0), in(1));
    case Op::shift_left: {
      if (!is_point(expression[1])) return {};
      const Value factor = operate(op, {converted(1, type), point(expression[1])});
      return arithmetic(Op::multiply, type, in(0), {factor, factor});
    }
    case Op::divide:
    case Op::floor_divide:
    case Op::shift_right: return is_point(expression[1]) ? from_corners(op, in(0), in(1)) : Range{};
    case Op::remainder: return is_point(expression[1]) ? remainder(in(0), point(expression[1])) : Range{};
    case Op::min: return {both(in(0).low, in(1).low, ir::min), either(in(0).high, in(1).high, ir::min)};
    case Op::max: return {either(in(0).low, in(1).low, ir::max), both(in(0).high, in(1).high, ir::max)};
    case Op::select: return hull(in(1), in(2));
    default: return {};
  }
}

Range RangeAnalysis::of_condition(const Expression& expression) {
  // The IR's comparisons of 32-bit integers are exact only if the two aren't too far apart, so ranges that may come
  // from a tensor's elements are compared in 64 bits.
  const auto in = [&](int operand) {
    const Range range = (*this)(expression[operand]);
    return has_assumptions_ && expression[operand]->type == Type::integer ? converted(range, Type::wide) : range;
  };
  switch (const Op op = expression->op) {
    case Op::less:
    case Op::less_equal: return comparison(op, in(0), in(1));
    case Op::equal:
      return conjunction(comparison(Op::less_equal, in(0), in(1)), comparison(Op::less_equal, in(1), in(0)));
    case Op::logical_not: return {!possibly(expression[0]), !surely(expression[0])};
    case Op::logical_and: return conjunction(in(0), in(1));
    case Op::logical_or:
      return {both(in(0).low, in(1).low, std::bit_or{}), both(in(0).high, in(1).high, std::bit_or{})};
    case Op::select: return (*this)((expression[0] && expression[1]) || (!expression[0] && expression[2]));
    default: return {false, true};
  }
}

}  // namespace attnjit::expr
