// From q·k to the logits that the softmax sees: scale, softcap, the user's function, ALiBi and bias, as one expression.
#pragma once

#include "attention/scores/terms.hpp"
#include "expr/derivative.hpp"

namespace attnjit::attention {

/// Leaves each score such that its logit is `score · factor()`, and leaves that last multiplication to the softmax. The
/// factor is always positive, so the largest score is also the largest logit, and a masked score's -inf stays -inf.
class ScoreFunction {
 public:
  explicit ScoreFunction(const KernelContext& context);

  /// Applies the function to a block in place. `also` is called for each register in turn, and can evaluate other
  /// expressions for the same score.
  void apply(const ScoreBlock& scores, const std::function<void(expr::Evaluator&)>& also = {}) const;

  /// Returns whether a logit is just q·k times the factor, so that `apply` emits nothing.
  bool is_plain() const { return score_.node() == terms_.dot.node(); }
  bool is_linear() const { return slope_.varying.is(1); }
  Value factor() const { return factor_; }
  Value inverse_factor() const { return inverse_factor_; }
  /// Returns the factor times log2(e), for the hardware's base-2 exponential.
  Value log2_factor() const { return log2_factor_; }

  // The derivative of a logit with respect to q·k is the product of these two slopes. The first is the same for all
  // scores, so it can be applied once, to the finished dQ and dK.
  Value uniform_slope() const;
  const Expression& varying_slope() const { return slope_.varying; }

  /// Returns the loads from tensors whose gradients are wanted, each with the logit's derivative with respect to it.
  std::vector<std::pair<Expression, Expression>> tensor_slopes() const;

 private:
  KernelContext context_;
  Terms terms_;
  Expression score_ = terms_.dot;
  Value factor_;
  Value inverse_factor_;
  Value log2_factor_;
  expr::Factors slope_;
};

}  // namespace attnjit::attention
