// The small kernels before and after backward's matmuls.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Adds the kernel that writes each query's statistics, and clears the sums for dQ.
void build_prepare(const BackwardPass& pass);
/// Adds the kernel that scales and rounds the fused pass's sums into dQ.
void build_convert_queries(const BackwardPass& pass);
/// Adds the kernel that sums dK and dV over the parts of a group of heads. It is launched only if there are several.
void build_sum_parts(const BackwardPass& pass);

}  // namespace attnjit::attention
