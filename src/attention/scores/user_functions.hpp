// The user's score and mask functions, and what choosing a schedule must know about them.
#pragma once

#include "attention/scores/terms.hpp"

namespace attnjit::attention {

/// Returns the user's score function applied to `score`, or `score` itself if the variant has no such function.
Expression user_score(const Variant& variant, const Expression& score);
/// Returns the condition that both the user's mask function and the mask tensor allow a key. It is true if there is
/// neither.
Expression user_mask(const Variant& variant);

/// Returns the largest parts of a mask that read tensors by one side's positions and don't depend on the other's, such
/// as `doc[q]`. Floats are left out, and at most eight parts are returned.
std::vector<Expression> one_sided_terms(const Expression& mask, Side side);

/// Returns a value of the recipe that is 1 if heads can have different masks, and otherwise 0.
Value mask_head_step(ir::ProgramBuilder& program, const Variant& variant);

/// Parses a variant's functions and returns their traits. Throws UsageError if a function's text has a fault.
Traits traits_of(const Variant& variant);

}  // namespace attnjit::attention
