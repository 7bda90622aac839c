// The kernel of the latent forward.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

Budget latent_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_latent_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
