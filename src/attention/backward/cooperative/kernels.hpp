// The kernels of the cooperative backward that do matmuls, and the shared memory that each needs.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Whether even one square of rows each of Q, dO, K and V would fill a small shared memory. Some of them must then stay
/// in registers, although those spill.
inline bool overflows_shared_memory(const Variant& variant, const ir::TargetInfo& target) {
  return target.loads_through_registers() && variant.key_width > 384;
}

/// AMD's GPUs have many registers and little LDS, so there a tile of queries keeps Q and dO in registers.
inline bool holds_queries(const Variant& variant, const ir::TargetInfo& target) {
  return target.has(ir::Feature::mfma) || overflows_shared_memory(variant, target);
}

/// Adds the kernel for dK and dV. In the fused pass it also adds up dQ.
void build_cooperative_keys(const BackwardPass& pass);
int cooperative_keys_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

/// Adds the split pass's kernel for dQ. It has a tiling of its own, which follows from that of the keys.
void build_cooperative_queries(const BackwardPass& pass);
int cooperative_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target);

/// Adds the kernels for all three gradients, in a call whose queries choose their keys.
void build_cooperative_chosen(const BackwardPass& pass);
int cooperative_chosen_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

}  // namespace attnjit::attention
