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
/// With chosen keys, the one for the queries does all the matmuls, and `build_keys` is null.
void build_backward(const BackwardPass& pass, void (*build_queries)(const BackwardPass&),
                    void (*build_keys)(const BackwardPass&));

/// Returns what forces the split pass on this variant when its outputs are cut into slices of `block_d` columns, or
/// nothing if it can be fused.
Objection why_split(const Variant& variant, int block_d, bool orders_sums = false);
/// Returns whether the defaults should save workspace. The workspace holds whole blocks of queries, which very short
/// sequences leave mostly empty. So such calls get small blocks and the split pass, which keeps no sums of dQ.
bool saves_workspace(const Problem& problem);
/// Returns whether the keys are so few that the default should be one small tile, and a single kernel.
bool suits_single_tile(const Problem& problem);
/// Returns the default `block_m`, given the one for longer sequences.
int queries_per_block(const Problem& problem, int usual);
/// Returns why no backward kernel of this design can take a tiling of the kernel for dK and dV, or nothing if one
/// can. `of_family` is the family's own objection, which is reported unless the tiling wrongly has `split` off.
Objection backward_objection(const Variant& variant, const Tiling& tiling, const BackwardDesign& design,
                             const Objection& of_family);

}  // namespace attnjit::attention
