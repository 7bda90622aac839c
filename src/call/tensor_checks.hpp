// Checks of one tensor. Each throws UsageError unless what its name says holds.
#pragma once

#include "call/call.hpp"

namespace attnjit::detail {

void check_memory(const NamedTensor& tensor);
void check_no_overlap(const NamedTensor& tensor);

// A length of -1 stands for any.
void check_broadcast(const NamedTensor& tensor, const Dims& whole);
void check_shape(const NamedTensor& tensor, const Dims& shape);

}  // namespace attnjit::detail
