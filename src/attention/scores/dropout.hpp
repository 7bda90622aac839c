// Dropout's mask, a function of the seed, the offset and the element alone. docs/variants.md defines it.
#pragma once

#include "attention/scores/scores.hpp"

namespace attnjit::attention {

class Dropout {
 public:
  explicit Dropout(const KernelContext& context);

  bool is_on() const { return on_; }
  /// 1 / (1 - rate), for what is kept. It can wait until the weights have been added up.
  Value scale() const { return scale_; }
  /// For each register. Asking twice costs nothing.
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
