// The launches of the backward pass, in order.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Writes each query's statistics, and clears the sums for dQ.
void build_prepare(const BackwardPass& pass);

/// dK and dV; if fused, also the sums for dQ.
void build_cooperative_keys(const BackwardPass& pass);
void build_specialised_keys(const BackwardPass& pass);

/// The shared memory that `build_queries` takes.
int query_kernel_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

/// dQ: computed if split, or else converted from its sums.
void build_queries(const BackwardPass& pass);
void build_convert_queries(const BackwardPass& pass);

/// Adds up dK and dV if a group of heads was cut into parts. Otherwise it is not launched.
void build_sum_parts(const BackwardPass& pass);

}  // namespace attnjit::attention
