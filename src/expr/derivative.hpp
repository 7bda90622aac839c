// Derivatives of expressions.
#pragma once

#include "expr/expression.hpp"

namespace attnjit::expr {

/// With respect to one of its variables or loads, as if nothing else depended on that. At a kink it is that of one
/// side.
Expression derivative(const Expression& function, const Expression& input);

/// A product, as the factors that have no variable and those that have.
struct Factors {
  Expression uniform = 1.0F;
  Expression varying = 1.0F;
};

Factors factorise(const Expression& product);

}  // namespace attnjit::expr
