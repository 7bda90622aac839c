// From q·k to the logits that the softmax sees.
#pragma once

#include "attention/arguments.hpp"
#include "attention/scores.hpp"

namespace attnjit::attention {

/// Leaves each score so that its logit is `score · factor()`, with a factor that is positive. Only then are the
/// largest score and a masked score's -inf also those of the logits.
class ScoreFunction {
 public:
  explicit ScoreFunction(const KernelContext& context);

  void apply(const ScoreBlock& scores) const;

  /// The derivative of a logit with respect to q·k.
  Value slope() const { return scale_; }

  Value factor() const { return factor_; }
  /// The factor times log2(e), for the hardware's base-2 exponential.
  Value log2_factor() const { return log2_factor_; }

 private:
  bool deferred_;
  Value scale_;
  Value factor_;
  Value log2_factor_;
};

}  // namespace attnjit::attention
