// The two kernels of the cooperative backward that do matmuls, and the shared memory that each needs.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Adds the kernel for dK and dV. In the fused pass it also adds up dQ.
void build_cooperative_keys(const BackwardPass& pass);
int cooperative_keys_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

/// Adds the split pass's kernel for dQ. It has a tiling of its own, which follows from that of the keys.
void build_cooperative_queries(const BackwardPass& pass);
int cooperative_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target);

}  // namespace attnjit::attention
