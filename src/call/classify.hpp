// Finding the little that generated code may assume about a call's tensors.
#pragma once

#include "call/call.hpp"

namespace attnjit::detail {

/// Classifies one built-in tensor among all those of its call.
TensorClass classify(const NamedTensor& tensor, CallTensors all);
/// Classifies a call of forward, of backward or of `find_block_mask`. Its tensors need not be valid.
ProblemClass classify(CallTensors tensors);

/// Returns whether v is a view of the first columns of k.
bool has_values_in_keys(CallTensors tensors);
/// Returns whether the call has a dv that is a view of the first columns of dk.
bool has_joined_gradients(CallTensors tensors);
/// Returns whether a plan for a large pool can take this forward call's pools, which may also be small.
bool suits_large_pool(CallTensors tensors);

}  // namespace attnjit::detail
