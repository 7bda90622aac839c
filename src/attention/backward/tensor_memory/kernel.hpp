// The main kernel of the tensor-memory backward.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

void build_tensor_memory_keys(const BackwardPass& pass);

}  // namespace attnjit::attention
