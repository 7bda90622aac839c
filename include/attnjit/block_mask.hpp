// Working out once which blocks a mask hides, for many layers and both passes to use.
#pragma once

#include "attnjit/forward.hpp"

namespace attnjit {

/// What an element of `Extras::block_mask` says about its square of `Mask::block_size` queries and keys.
enum class BlockState : std::uint8_t {
  hidden = 0,
  /// The mask's function and tensor decide.
  partial = 1,
  /// They aren't asked. Causal, window, chunk and lengths still are.
  visible = 2,
};

/// Fills `block_mask`, an i32 tensor of [batch, heads or 1, blocks of queries, blocks of keys], for the whole mask of
/// this call. Of q and k it uses only the shapes, and it doesn't look at v, o and lse.
void find_block_mask(const Device& device, const Config& config, const ForwardTensors& tensors,
                     const Tensor& block_mask, const RunOptions& options = {});

}  // namespace attnjit
