// Merging partial results of attention, each weighted by its share of the row's sum.
#pragma once

#include <vector>

#include "attention/scores/log_sum.hpp"

namespace attnjit::attention {

/// Some columns of one row of a result.
struct Partial {
  LogSum lse;
  /// The normalised values of those columns. They may hold anything, even NaN, if the result saw no key.
  std::vector<Value> columns;
};

/// Merges the parts by their log-sums, adding them up in the order given.
Partial merged(const std::vector<Partial>& parts);

}  // namespace attnjit::attention
