// The kernel that combines partial results in a fixed order, and writes o and lse.
#pragma once

#include "attention/planning/work_plan.hpp"
#include "attention/splits/partial_results.hpp"

namespace attnjit::attention {

/// Adds the kernel for a call in which every row has `splits` partial results. That is a value of the recipe, and if it
/// is 1 the kernel isn't launched.
void build_combine(const KernelContext& main, const PartialResults& partials, const Value& splits);

/// Adds the kernel for a planned call. It goes through only the sequences that the planner has cut.
void build_combine(const KernelContext& main, const PartialResults& partials, const WorkPlan& plan);

}  // namespace attnjit::attention
