// Derivatives of expressions.
#pragma once

#include "expr/expression.hpp"

namespace attnjit::expr {

/// Returns the derivative of `function` with respect to `input`, one of its variables or loads. All other variables and
/// loads count as independent of it. At a kink, such as that of `abs`, the derivative is one-sided.
Expression derivative(const Expression& function, const Expression& input);

/// The two parts of a product: the factors that depend on no variable or load, and those that do.
struct Factors {
  Expression uniform = 1.0F;
  Expression varying = 1.0F;
};

Factors factorise(const Expression& product);

}  // namespace attnjit::expr
