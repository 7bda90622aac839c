// What an expression can be when some of its variables are only known to lie in intervals.
//
// The answers are values of the IR, so a kernel can compute them for each block. A range may be wider than the truth,
// but is never narrower.
#pragma once

#include <optional>

#include "expr/evaluate.hpp"

namespace attnjit::expr {

/// An interval that includes both its ends; a missing end is unbounded. For a condition, `low` says whether it surely
/// holds and `high` whether it may hold, and neither is ever missing.
struct Range {
  std::optional<Value> low{};
  std::optional<Value> high{};
};

class RangeAnalysis {
 public:
  /// `intervals` gives the variables that lie in ranges, and `points` gives the exact values of all the others.
  RangeAnalysis(Evaluator points, std::map<std::string, Range> intervals)
      : points_(std::move(points)), intervals_(std::move(intervals)) {}

  /// Supplies a range that the analysis can't work out, such as that of a tensor's elements. Such a range may be as
  /// wide as its type, so from then on all arithmetic is checked for overflow.
  void assume(const Expression& expression, const Range& range);

  Range operator()(const Expression& expression);
  Value surely(const Expression& condition) { return (*this)(condition).low.value_or(false); }
  Value possibly(const Expression& condition) { return (*this)(condition).high.value_or(true); }

  /// Returns whether the expression has a single value, because it uses none of the intervals. `point` gives that
  /// value.
  bool is_point(const Expression& expression) const;
  Value point(const Expression& expression) { return points_(expression); }

 private:
  Range of_integer(const Expression& expression);
  Range of_condition(const Expression& expression);
  Range arithmetic(Op op, Type type, const Range& a, const Range& b) const;

  Evaluator points_;
  std::map<std::string, Range> intervals_;
  std::map<const Node*, std::pair<Expression, Range>> known_;
  bool has_assumptions_ = false;
};

/// Combines two ends of ranges. The result is missing if either end is.
template <class Combine>
std::optional<Value> both(const std::optional<Value>& a, const std::optional<Value>& b, Combine combine) {
  return a && b ? std::optional<Value>(combine(*a, *b)) : std::nullopt;
}

/// Combines two ends of ranges. If one is missing, the result is the other.
template <class Combine>
std::optional<Value> either(const std::optional<Value>& a, const std::optional<Value>& b, Combine combine) {
  if (a && b) return combine(*a, *b);
  return a ? a : b;
}

inline Range converted(const Range& range, Type type) {
  const auto end = [type](const std::optional<Value>& value) {
    return value ? std::optional(converted(*value, type)) : std::nullopt;
  };
  return {end(range.low), end(range.high)};
}

inline Range operator-(const Range& a) { return {both(0, a.high, std::minus{}), both(0, a.low, std::minus{})}; }
inline Range operator+(const Range& a, const Range& b) {
  return {both(a.low, b.low, std::plus{}), both(a.high, b.high, std::plus{})};
}

}  // namespace attnjit::expr
