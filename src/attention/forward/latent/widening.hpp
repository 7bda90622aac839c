// How an 8-bit cache reaches the latent kernel. One warp gathers its bytes, and two more scale and widen them.
#pragma once

#include "attention/forward/latent/key_stream.hpp"

namespace attnjit::attention::latent {

/// The bytes land in a ring of their own, which has a stage for each half of a block. Tails need no widening, and go
/// straight to the stream of keys.
class Widening {
 public:
  struct Buffers {
    Buffers(tile::SharedLayout& layout, const Variant& variant);

    tile::SharedTile::Buffer bytes;
    tile::SharedSlot descales;
  };

  Widening(ir::Builder& builder, const Buffers& buffers);

  // Each of these sets up one role, and returns the function that does its work for the next block.
  KeyStream::Load gatherer(const KeyStream& stream) const;
  ir::Body widener(const KeyStream& stream, const tile::Team& team) const;

 private:
  /// Returns where a stage has the descale of one element.
  ir::SharedAddress descale_of(const Value& stage, const tile::Point& at) const;
  class Gatherer;

  ir::Builder& builder_;
  tile::SharedTile bytes_;
  ir::SharedAddress descales_;
};

}  // namespace attnjit::attention::latent
