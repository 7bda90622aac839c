// The logarithm of a row's sum of exponentials, kept in two parts so that huge logits don't round the sum away.
#pragma once

#include <vector>

#include "attention/addressing/tensors.hpp"

namespace attnjit::attention {

/// Stands for the natural logarithm `base + rest`. A row that has seen no key has a base of -inf. `rest` is always
/// finite.
struct LogSum {
  Value base;
  Value rest = 0.0F;

  /// Returns the nearest float32, which is the row's lse.
  Value rounded() const { return base + rest; }
  /// Returns what `rounded` loses, or 0 if the lse is infinite.
  Value residual() const;
};

/// How a row's weight is divided among parts of its keys.
struct Shares {
  /// Each part's fraction of the weight. They add up to 1, unless all parts are empty.
  std::vector<Value> fractions;
  LogSum total;
};

/// Returns how the weight is divided among parts with these log-sums. A part whose log-sum is +inf takes all of it.
Shares shares_of(const std::vector<LogSum>& parts);

/// The two tensors that carry each query's log-sum from forward to backward.
struct LseTensors {
  explicit LseTensors(const KernelContext& context)
      : lse(context, TensorId::lse), residual(context, TensorId::lse_residual) {}

  Value is_wanted() const { return lse.given() | residual.given(); }
  void store(const std::vector<Value>& indices, const LogSum& sum, const Value& condition) const;

  RowTensor lse;
  RowTensor residual;
};

}  // namespace attnjit::attention
