// The kernel of the specialised forward.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

Budget specialised_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_specialised_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
