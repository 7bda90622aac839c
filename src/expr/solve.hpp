// The values of one variable for which a condition can hold, as an interval.
#pragma once

#include "expr/range.hpp"

namespace attnjit::expr {

/// The condition is false unless `holds`, and the unknown is in `range`. Where the other variables are points, it is
/// then true if `rest` is.
struct Solution {
  Value holds = true;
  Range range{};
  Expression rest = true;

  /// In one comparison for each end. All else that it needs is the same for every value of the unknown.
  Value contains(const Value& unknown) const;
};

/// `others` must take the unknown as an interval, with no ends.
Solution solve(const Expression& condition, const std::string& unknown, RangeAnalysis& others);

}  // namespace attnjit::expr
