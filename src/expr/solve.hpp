// The values of one variable for which a condition can hold, as an interval.
#pragma once

#include "expr/range.hpp"

namespace attnjit::expr {

/// The condition can be true only where `holds` is true and the unknown is in `range`. If the other variables have
/// single values, it is true there exactly when `rest` is, which is the part that couldn't be solved.
struct Solution {
  Value holds = true;
  Range range{};
  Expression rest = true;

  /// Returns whether `holds` is true and this value is in `range`. That costs one comparison for each end, since all
  /// else is the same for every value of the unknown.
  Value contains(const Value& unknown) const;
};

/// Solves a condition for one variable. `others` describes the remaining variables, and must have the unknown as an
/// interval with no ends.
Solution solve(const Expression& condition, const std::string& unknown, RangeAnalysis& others);

}  // namespace attnjit::expr
