// Dropout's mask, a function of the seed, the offset and the element alone. docs/variants.md defines it.
#pragma once

#include "attention/scores/scores.hpp"

namespace attnjit::attention {

class Dropout {
 public:
  explicit Dropout(const KernelContext& context);

  bool is_on() const { return on_; }
  /// Returns 1 / (1 - rate), the factor for the weights that are kept. It can be applied once, after the weighted sum.
  Value scale() const { return scale_; }
  /// Returns whether each register's weight is kept. A second call for the same block emits nothing, since the IR
  /// reuses common subexpressions.
  std::vector<Value> kept(const ScoreBlock& scores) const;

 private:
  using Pair = std::array<Value, 2>;

  bool on_;
  Value scale_ = 1.0F;
  Value threshold_;
  Pair seed_;
  Pair offset_;
};

}  // namespace attnjit::attention
