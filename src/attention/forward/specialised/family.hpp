// The specialised forward, in which some warps load with TMA while the others compute with wgmma.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

extern const KernelFamily specialised_forward;

}  // namespace attnjit::attention
