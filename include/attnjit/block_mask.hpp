// Working out once which blocks a mask hides, for many layers and both passes to use.
#pragma once

#include "attnjit/forward.hpp"

namespace attnjit {

/// What an element of `Extras::block_mask` says about its square of `Mask::block_size` queries and keys.
enum class BlockState : std::uint8_t {
  hidden = 0,
  /// Some scores may be visible, so the mask function and the mask tensor decide for each one.
  partial = 1,
  /// The mask function and the mask tensor are not consulted. The causal mask, window, chunk and lengths still apply.
  visible = 2,
};

/// Writes the `BlockState` of each square under this call's whole mask to `block_mask`, an i32 tensor of [batch, heads
/// or 1, blocks of queries, blocks of keys]. Only the shapes of q and k are used, and v, o and lse are ignored.
void find_block_mask(const Device& device, const Config& config, const ForwardTensors& tensors,
                     const Tensor& block_mask, const RunOptions& options = {});

}  // namespace attnjit
