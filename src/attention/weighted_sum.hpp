// Merging partial results of attention, each weighted by its share of the row's sum.
#pragma once

#include <vector>

#include "ir/builder.hpp"

namespace attnjit::attention {

using ir::Value;

/// Some columns of one row of a result.
struct Partial {
  /// If it is infinite the result is empty, and its columns may hold anything.
  Value lse;
  std::vector<Value> columns;
};

/// In their order.
Partial merged(const std::vector<Partial>& parts);

}  // namespace attnjit::attention
