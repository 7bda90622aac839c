// The forward kernels, one for each schedule.
#pragma once

#include "attention/problem/variant.hpp"
#include "ir/builder.hpp"

namespace attnjit::attention {

Budget cooperative_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_cooperative_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

Budget specialised_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_specialised_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
