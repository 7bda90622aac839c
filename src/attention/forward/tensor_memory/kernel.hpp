// The kernel of the tensor-memory forward.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

/// Returns the columns of tensor memory that the kernel needs.
int tensor_memory_forward_columns(const Tiling& tiling);
Budget tensor_memory_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_tensor_memory_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
