#include "expr/range.hpp"

#include <algorithm>

namespace attnjit::expr {
namespace {

Range hull(const Range& a, const Range& b) { return {both(a.low, b.low, ir::min), both(a.high, b.high, ir::max)}; }

// For an operator that is monotonic in each operand, whichever way.
Range from_corners(Op op, const Range& a, const Range& b) {
  const auto corner = [op](const std::optional<Value>& x, const std::optional<Value>& y) {
    const auto value = both(x, y, [op](const Value& left, const Value& right) { return operate(op, {left, right}); });
    return Range{value, value};
  };
  return hull(hull(corner(a.low, b.low), corner(a.low, b.high)), hull(corner(a.high, b.low), corner(a.high, b.high)));
}

Range magnitude(const Range& a) {
  return {either(either(a.low, (-a).low, ir::max), 0, ir::max), both(a.high, (-a).high, ir::max)};
}

// Within one quotient the remainder rises with the dividend.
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

Range RangeAnalysis::operator()(const Expression& expression) {
  if (is_point(expression)) return {point(expression), point(expression)};
  if (const auto found = known_.find(expression.node()); found != known_.end()) return found->second.second;
  Range range;
  if (expression->type == Type::integer) range = of_integer(expression);
  if (expression->type == Type::boolean) range = of_condition(expression);
  known_.emplace(expression.node(), std::pair(expression, range));
  return range;
}

Range RangeAnalysis::of_integer(const Expression& expression) {
  const auto in = [&](int operand) { return (*this)(expression[operand]); };
  switch (const Op op = expression->op) {
    case Op::variable: return intervals_.at(expression->name);
    case Op::convert: return {select(surely(expression[0]), 1, 0), select(possibly(expression[0]), 1, 0)};
    case Op::negate: return -in(0);
    case Op::abs: return magnitude(in(0));
    case Op::add: return in(0) + in(1);
    case Op::subtract: return in(0) + -in(1);
    case Op::multiply: return from_corners(op, in(0), in(1));
    case Op::divide:
    case Op::floor_divide:
    case Op::shift_left:
    case Op::shift_right: return is_point(expression[1]) ? from_corners(op, in(0), in(1)) : Range{};
    case Op::remainder: return is_point(expression[1]) ? remainder(in(0), point(expression[1])) : Range{};
    case Op::min: return {both(in(0).low, in(1).low, ir::min), either(in(0).high, in(1).high, ir::min)};
    case Op::max: return {either(in(0).low, in(1).low, ir::max), both(in(0).high, in(1).high, ir::max)};
    case Op::select: return hull(in(1), in(2));
    default: return {};
  }
}

Range RangeAnalysis::of_condition(const Expression& expression) {
  const auto in = [&](int operand) { return (*this)(expression[operand]); };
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
