// Checking the tensors of any call: against the table of tensors, against each other, and against a plan.
#pragma once

#include "call/call.hpp"

namespace attnjit::detail {

/// Throws UsageError unless code can be built for the classes of the variant's tensors.
void check_classes(const attention::Variant& variant);
/// Throws UsageError unless the tensors suit each other and a plan for this variant. Merge and append ignore `config`.
void validate(CallTensors tensors, const attention::Variant& variant, const Config& config);

}  // namespace attnjit::detail
