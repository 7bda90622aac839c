// The cooperative forward, in which every warp both loads and computes. It takes any target and any strides.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

extern const KernelFamily cooperative_forward;

}  // namespace attnjit::attention
