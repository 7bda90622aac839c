// The kernels of the backward pass.
//
//     P = exp(S - lse)     dP = dO·Vᵀ     dS = P ∘ (dP - delta)     delta = rowsum(dO ∘ O) - dlse
//     dV = Pᵀ·dO           dK = dSᵀ·Q     dQ = dS·K                 the last two times the scale
//
// One kernel owns tiles of keys, and keeps their dK and dV in registers. Fused, it also adds its share of dQ to
// float32 sums; split, another kernel owns tiles of queries and computes S and dP again.
#pragma once

#include "attention/problem/variant.hpp"
#include "ir/builder.hpp"

namespace attnjit::attention {

/// The tiling is that of the kernel that owns keys.
Budget backward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);
void build_backward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling);

/// How the fused kernel's warps share out the columns of dQ; 0 if they can't.
int query_gradient_groups(const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
