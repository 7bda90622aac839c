// How the scorer's results reach the two summers: a message for each block of keys, and one more that ends the tile.
#pragma once

#include "attention/forward/common/forward_state.hpp"
#include "attention/forward/latent/shape.hpp"
#include "tile/pipeline/ring.hpp"

namespace attnjit::attention::latent {

/// All three warpgroups have the same rows in the same lanes, so a lane reads its rows' numbers from where its
/// counterpart wrote them. Each summer has barriers of its own, so that the scorer can start them at different times.
class Handover {
 public:
  /// A block's weights are handed over in pieces, so that a summer can start while the scorer is still at work.
  static constexpr int pieces = 2;
  static constexpr int keys_in_piece = keys_in_block / pieces;

  struct Buffers {
    Buffers(tile::SharedLayout& layout, const Variant& variant);

    tile::Ring::Barriers barriers;
    tile::SharedTile::Buffer weights;
    tile::SharedSlot rows;
  };

  Handover(const KernelContext& context, const Buffers& buffers);

  class Writer {
   public:
    Writer(const Handover& handover, const tile::Team& team);

    /// Waits until both summers are done with the buffer of the next message.
    void wait_for_room() const;
    // These two write the next message, and let the first summer read it.
    void write_block(const ForwardState& state, const Correction& correction) const;
    void write_totals(const ForwardState& state) const;
    /// Lets the second summer read the message too, and moves on to the next.
    void finish() const;

   private:
    void publish(int half, int piece) const;

    const Handover& handover_;
    ir::Builder& builder_;
    tile::Team team_;
    tile::StageCursor cursor_;
  };

  class Reader {
   public:
    Reader(const Handover& handover, const tile::Team& team, const Value& half);

    // The first three read a block's message, and must be called in this order.
    void read_correction(const Correction& correction) const;
    tile::SharedTile weights(int piece) const;
    /// Gives the state's softmax the rows' sums so far, if the state has a use for them.
    void read_sums(const ForwardState& state) const;
    /// Reads the message that ends a tile, and returns the total of each row that the lane has a share of.
    std::vector<OnlineSoftmax::Total> read_totals() const;
    /// Frees the message's buffer.
    void release() const;

   private:
    void wait(int piece) const;

    const Handover& handover_;
    ir::Builder& builder_;
    tile::Team team_;
    Value half_;
    tile::StageCursor cursor_;
  };

 private:
  // These three give the places of a lane's numbers in a message. The totals take the place of the weights.
  ir::SharedAddress factors_of(const tile::Team& team, const Value& message) const;
  ir::SharedAddress sums_of(const tile::Team& team, const Value& message) const;
  ir::SharedAddress total_of(const tile::Team& team, const Value& message, int line) const;

  /// The ring has a stage for each message, summer and piece. A summer frees a whole message through its first piece.
  tile::Ring ring_;
  tile::SharedTile weights_;
  ir::SharedAddress rows_;
  bool carries_sums_;
};

}  // namespace attnjit::attention::latent
