// The kernel of the cooperative forward.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

Budget cooperative_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_cooperative_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
