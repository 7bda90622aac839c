// The kernel for the gradient of a bias that has a row for each query.
//
// A thread block takes one tile of the bias. It computes S and dP again for each sequence and head that reads that
// tile, and sums the gradient in registers. If that gives too few thread blocks, the readers are cut into parts, and
// each part writes a copy of the sums for the last kernel to add up.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

/// Says how the kernel shares out its work, and where its results go.
TensorSums plan_bias_sums(const BackwardPass& pass);

void build_bias_gradient(const BackwardPass& pass);

}  // namespace attnjit::attention
