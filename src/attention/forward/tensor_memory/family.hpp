// The forward for Blackwell, in which one warp starts all the matmuls and their results stay in tensor memory.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

extern const KernelFamily tensor_memory_forward;

}  // namespace attnjit::attention
