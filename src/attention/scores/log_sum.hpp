// The logarithm of a row's sum of exponentials, kept in two parts so that huge logits don't round the sum away.
#pragma once

#include <vector>

#include "attention/addressing/tensors.hpp"

namespace attnjit::attention {

/// Stands for `base + rest`, in natural log. A row that has seen no key has a base of -inf. The rest is finite.
struct LogSum {
  Value base;
  Value rest = 0.0F;

  /// The nearest float32, which is the row's lse.
  Value rounded() const { return base + rest; }
  /// What `rounded` leaves out, or 0 if that is infinite.
  Value residual() const;
};

/// How a row's weight is divided among parts of its keys.
struct Shares {
  /// One for each part. They add up to 1, unless all parts are empty.
  std::vector<Value> fractions;
  LogSum total;
};

/// A part of +inf takes all the weight.
Shares shares_of(const std::vector<LogSum>& parts);

/// The two tensors that carry each query's log-sum from forward to backward.
struct LseTensors {
  explicit LseTensors(const KernelContext& context) : lse(context, TensorId::lse), residual(context, TensorId::lse_residual) {}

  void store(const std::vector<Value>& indices, const LogSum& sum, const Value& condition) const;

  RowTensor lse;
  RowTensor residual;
};

}  // namespace attnjit::attention
