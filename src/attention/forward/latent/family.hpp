// The latent forward, which reads a cache once for both K and V.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

extern const KernelFamily latent_forward;

}  // namespace attnjit::attention
