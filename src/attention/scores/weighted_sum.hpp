// Merging partial results of attention, each weighted by its share of the row's sum.
#pragma once

#include <vector>

#include "attention/scores/log_sum.hpp"

namespace attnjit::attention {

/// Some columns of one row of a result.
struct Partial {
  LogSum lse;
  /// They may hold anything if the result is empty.
  std::vector<Value> columns;
};

/// Adds the parts up in their order.
Partial merged(const std::vector<Partial>& parts);

}  // namespace attnjit::attention
