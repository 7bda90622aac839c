// The two kernels of the specialised backward that do matmuls, and the shared memory that each needs.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Adds the kernel for dK and dV. In the fused pass it also adds up dQ.
void build_specialised_keys(const BackwardPass& pass);
int specialised_keys_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

/// Adds the split pass's kernel for dQ. It has a tiling of its own, which follows from that of the keys.
void build_specialised_queries(const BackwardPass& pass);
int specialised_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target);

}  // namespace attnjit::attention
