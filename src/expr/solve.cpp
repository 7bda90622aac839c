#include "expr/solve.hpp"

#include <limits>

namespace attnjit::expr {
namespace {

using WideLimits = std::numeric_limits<std::int64_t>;

Value saturating(Op op, const Value& left, const Value& right) {
  const Value a = widen(left);
  const Value b = widen(right);
  const Value result = operate(op, {a, b});
  const Value overflows = ((a ^ result) & (op == Op::add ? b ^ result : a ^ b)) < 0;
  return select(overflows, select(a < 0, WideLimits::min(), WideLimits::max()), result);
}

// Adds `b` to `a`, or subtracts it. A wide bound may be a tensor's element that stands for "no limit", so wide
// arithmetic saturates instead of wrapping around.
Range moved(Type type, const Range& a, Op op, const Range& b) {
  if (type != Type::wide) return a + (op == Op::add ? b : -b);
  const auto move = [op](const Value& x, const Value& y) { return saturating(op, x, y); };
  return {both(a.low, op == Op::add ? b.low : b.high, move), both(a.high, op == Op::add ? b.high : b.low, move)};
}

Solution intersection(const Solution& a, const Solution& b) {
  return {a.holds & b.holds,
          {either(a.range.low, b.range.low, ir::max), either(a.range.high, b.range.high, ir::min)},
          a.rest && b.rest};
}

// Solves `a || b`. The union of two intervals is an interval if both are unbounded on the same side. Otherwise the
// result is the smallest interval that covers both, and the whole condition is left as its `rest`.
Solution either_of(const Solution& a, const Solution& b, const Expression& condition) {
  const auto low = [](const Solution& each) { return select(each.holds, each.range.low.value_or(-far), far); };
  const auto high = [](const Solution& each) { return select(each.holds, each.range.high.value_or(far), -far); };
  Solution result{.holds = a.holds | b.holds};
  if (a.range.low || b.range.low) result.range.low = min(low(a), low(b));
  if (a.range.high || b.range.high) result.range.high = max(high(a), high(b));
  if ((result.range.low && result.range.high) || !a.rest.is(1) || !b.rest.is(1)) result.rest = condition;
  return result;
}

// Returns the range of the dividends whose quotients are in `quotients`.
Range undivided(const Range& quotients, const Value& divisor, bool rounds_down) {
  const auto times = [&](const Value& end) {
    if (divisor.type() == ir::Type::i32) return converted(widen(end) * divisor, Type::integer);
    const Value most = (WideLimits::max() - (divisor - 1)) / divisor;
    return min(max(end, -most), most) * divisor;
  };
  Range result;
  if (const auto& low = quotients.low)
    result.low = times(*low) - select(Value(rounds_down) | (*low > 0), 0, divisor - 1);
  if (const auto& high = quotients.high)
    result.high = times(*high) + select(Value(rounds_down) | (*high >= 0), divisor - 1, 0);
  return result;
}

class Solver {
 public:
  Solver(const std::string& unknown, RangeAnalysis& others) : unknown_(unknown), others_(others) {}

  Solution operator()(const Expression& condition) {
    if (const auto found = known_.find(condition.node()); found != known_.end()) return found->second;
    return known_.emplace(condition.node(), compute(condition)).first->second;
  }

 private:
  Solution compute(const Expression& condition) {
    if (others_.is_point(condition)) return {.holds = others_.point(condition)};
    if (condition.uses(unknown_)) {
      if (const std::optional<Solution> solution = by_form(condition)) return *solution;
    }
    return {.holds = others_.possibly(condition), .rest = condition};
  }

  std::optional<Solution> by_form(const Expression& condition) {
    const Op op = condition->op;
    if (op == Op::logical_and) {
      const Solution first = (*this)(condition[0]);
      return intersection(first, (*this)(condition[1]));
    }
    if (op == Op::logical_or) {
      const Solution first = (*this)(condition[0]);
      return either_of(first, (*this)(condition[1]), condition);
    }
    if ((op != Op::less && op != Op::less_equal && op != Op::equal) || condition[0]->type == Type::real)
      return std::nullopt;

    Range difference{.high = op == Op::less ? -1 : 0};
    if (op == Op::equal) difference.low = 0;
    bool exact = true;
    const std::optional<Range> range = invert(condition[0] - condition[1], difference, exact);
    if (!range) return std::nullopt;
    return Solution{.range = *range, .rest = exact ? true : condition};
  }

  // Returns the values of the unknown for which `term` is in `wanted`, by undoing the term's operators one at a time.
  // It clears `exact` if the result may be too wide, and returns nothing if an operator can't be undone.
  std::optional<Range> invert(const Expression& term, const Range& wanted, bool& exact) const {
    const Op op = term->op;
    if (op == Op::variable) return wanted;
    const Type type = term->type;
    if (op == Op::convert && type == Type::wide && term[0]->type == Type::integer)
      return invert(term[0], converted(wanted, Type::integer), exact);
    if (op == Op::negate) return invert(term[0], moved(type, {0, 0}, Op::subtract, wanted), exact);
    if (op == Op::abs && wanted.high) {
      exact &= !wanted.low;
      return invert(term[0], {-*wanted.high, wanted.high}, exact);
    }
    if (term->operands.size() != 2 || term[0].uses(unknown_) == term[1].uses(unknown_)) return std::nullopt;

    const int side = term[0].uses(unknown_) ? 0 : 1;
    const Expression& other = term[1 - side];
    exact &= others_.is_point(other);
    if (op == Op::add) return invert(term[side], moved(type, wanted, Op::subtract, others_(other)), exact);
    if (op == Op::subtract)
      return invert(term[side], moved(type, others_(other), side == 0 ? Op::add : op, wanted), exact);
    if (side != 0 || other->op != Op::value) return std::nullopt;
    const bool positive = other->value.is_constant() && other->value.operand().bits > 0;
    if (op != Op::floor_divide && (op != Op::divide || !positive)) return std::nullopt;
    return invert(term[0], undivided(wanted, other->value, op == Op::floor_divide), exact);
  }

  const std::string& unknown_;
  RangeAnalysis& others_;
  std::map<const Node*, Solution> known_;
};

}  // namespace

Value Solution::contains(const Value& unknown) const {
  return holds & (range.low ? unknown >= *range.low : true) & (range.high ? unknown <= *range.high : true);
}

Solution solve(const Expression& condition, const std::string& unknown, RangeAnalysis& others) {
  return Solver(unknown, others)(condition);
}

}  // namespace attnjit::expr
