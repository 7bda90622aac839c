// The shapes that each job demands of its built-in tensors. Each function throws UsageError for one that doesn't fit.
#pragma once

#include "call/call.hpp"

namespace attnjit::detail {

/// Checks a call of forward, of backward or of `find_block_mask`.
void check_attention_shapes(CallTensors tensors, const attention::Variant& variant, const Config& config);
void check_merge_shapes(CallTensors tensors);
void check_append_shapes(CallTensors tensors);

}  // namespace attnjit::detail
