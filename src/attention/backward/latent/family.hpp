// The latent backward, for Hopper. It takes the calls whose v is a view of k, and whose tiles are the heads of one
// query.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

extern const KernelFamily latent_backward;

}  // namespace attnjit::attention
