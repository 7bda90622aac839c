// Adding up dQ in the fused kernel so that no other kernel has to clear or convert the sums.
//
// The tiles of keys that visit a block of queries are consecutive. The first stores its share, the last adds its own to
// the sums and rounds them into dq, and those between add theirs with atomics. A counter for each block says how far
// that has got: it equals a tile's rank once all tiles before that one have finished. The last tile waits for that. One
// in between waits only for the first, unless the pass is deterministic.
//
// The warps that compute never touch a counter. One producer waits at the counters and tells them when it is their
// turn, and another signals once they are done.
#pragma once

#include "attention/backward/common/key_tiles.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {

class OrderedSums {
 public:
  struct Buffers {
    explicit Buffers(tile::SharedLayout& layout);

    tile::WorkQueue::Buffer turns;
    tile::Ring::Barriers done;
  };

  OrderedSums(const KeyTiles& tiles, const Buffers& buffers);

  /// Returns why a variant's tiles may not visit each block consecutively, or nothing if they do.
  static std::optional<std::string> obstacle(const Variant& variant);

  /// The state of the producer that waits for the counters.
  class Usher {
   public:
    explicit Usher(const OrderedSums& sums) : tiles_(sums.tiles_), turns_(sums.turns_) {}

    /// Announces the turn for each step of a tile, as soon as it has come.
    void announce(const KeyTile& tile) const;
    void close() const { turns_.close(); }

   private:
    const KeyTiles& tiles_;
    tile::WorkQueue::Writer turns_;
  };

  /// Emits the whole of the producer that signals.
  void signal_all() const;

  /// The state of a warp that computes.
  class Adder {
   public:
    explicit Adder(const OrderedSums& sums) : tiles_(sums.tiles_), turns_(sums.turns_), done_(sums.done_) {}

    /// Adds the next step's share, which is still being computed. `finish` must wait for that.
    void add(const Sequence& sequence, const tile::RegisterTile& share, const ir::Body& finish) const;

   private:
    const KeyTiles& tiles_;
    tile::WorkQueue::Receiver turns_;
    tile::RingWriter done_;
  };

 private:
  const KeyTiles& tiles_;
  tile::WorkQueue turns_;
  tile::Ring done_;
};

}  // namespace attnjit::attention
