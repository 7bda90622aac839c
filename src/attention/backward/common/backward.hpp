// The kernels of the backward pass.
//
//     P = exp(S - lse)     dP = dO·Vᵀ     dS = P ∘ (dP - delta)     delta = rowsum(dO ∘ O) - dlse
//     dV = Pᵀ·dO           dK = dSᵀ·Q     dQ = dS·K                 the last two times the scale
//
// One kernel owns tiles of keys, and keeps their dK and dV in registers. In the fused pass it also adds its share of dQ
// to float32 sums. In the split pass another kernel owns tiles of queries, and computes S and dP again for dQ.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

/// Adds all the kernels of the pass, in the order of their launches. The family builds the two that do the matmuls.
void build_backward(const BackwardPass& pass, void (*build_queries)(const BackwardPass&),
                    void (*build_keys)(const BackwardPass&));

/// Says why this variant can't have the fused pass, with its outputs cut into slices of `block_d` columns.
Objection why_split(const Variant& variant, int block_d);
/// The workspace has whole blocks of queries, which very short sequences leave mostly empty. So by default they get
/// small blocks, and the split pass, which keeps no sums of dQ. Anyone who chooses some of the schedule gets the usual
/// defaults for the rest.
bool saves_workspace(const Problem& problem);
/// Returns the default `block_m`, given the one for longer sequences.
int queries_per_block(const Problem& problem, int usual);
/// Says why no backward kernel on this matrix unit can take the tiling, which is that of the kernel that owns keys.
/// `of_family` is the family's own objection, which ranks after those to the switch `split`.
Objection backward_objection(const Variant& variant, const Tiling& tiling, tile::MatrixUnit unit,
                             const Objection& of_family);

}  // namespace attnjit::attention
