// The kernel of the latent backward, and its fixed sizes.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention::latent {

/// A tile has this many heads and a block this many keys, since Q, dO and one block then fill the shared memory.
constexpr int backward_block = 64;
constexpr int backward_warps = 2 * ir::warps_per_warpgroup;
/// The columns of a key that can be its value. Any others are its tail.
constexpr int body_width = 512;

int backward_bytes(const Variant& variant);
void build_backward_kernel(const BackwardPass& pass);

}  // namespace attnjit::attention::latent
