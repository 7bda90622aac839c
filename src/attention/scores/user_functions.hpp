// The user's score and mask functions, and what choosing a schedule must know about them.
#pragma once

#include "attention/scores/terms.hpp"

namespace attnjit::attention {

/// `score` if the variant has no such function.
Expression user_score(const Variant& variant, const Expression& score);
/// The function and the mask tensor together; true if there is neither.
Expression user_mask(const Variant& variant);

/// The largest parts of a mask, floats aside, that read tensors by the positions of one side and don't depend on the
/// other's. There are never more than a few.
std::vector<Expression> one_sided_terms(const Expression& mask, Side side);

/// In the recipe: 1 if heads can have different masks, and else 0.
Value mask_head_step(ir::ProgramBuilder& program, const Variant& variant);

/// Throws UsageError for a fault in a function's text.
Traits traits_of(const Variant& variant);

}  // namespace attnjit::attention
