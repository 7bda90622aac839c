// The ring of buffers that blocks of keys pass through. Each is read first as K and then as V.
#pragma once

#include "attention/addressing/tensors.hpp"
#include "attention/blocks/block_lists.hpp"
#include "attention/forward/latent/shape.hpp"
#include "tile/pipeline/ring.hpp"

namespace attnjit::attention::latent {

/// A stage of the ring holds one half of a block's values, and the warpgroup that sums that half frees it. A block's
/// tail arrives with its second half, or through a ring of its own if the values are widened. In a cluster, each thread
/// block loads its share of the rows for all of them.
struct KeyStream {
  struct Buffers {
    Buffers(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling);

    tile::SharedTile::Buffer values, tails;
    tile::Ring::Barriers barriers, tail_barriers, landing_barriers, inspected_barriers;
    tile::SharedSlot flags;
  };

  KeyStream(const KernelContext& context, const Buffers& buffers);

  /// Starts to load the next block.
  using Load = std::function<void(const Head& kv_head, const Blocks& blocks, const Value& step)>;

  /// Unless the keys are widened, a warp loads this many rows of each block, one for each lane.
  static constexpr int rows_in_warp = 32;
  /// Returns how many warps of each thread block load the keys.
  int loading_warps() const {
    return widens(context.variant) ? 1 : keys_in_block / rows_in_warp / context.builder.cluster();
  }

  /// The place in the ring of one of the loading warps.
  class Loader {
   public:
    Loader(const KeyStream& stream, const Value& warp);

    void operator()(const Head& kv_head, const Blocks& blocks, const Value& step) const;

   private:
    using LoadColumns = std::function<void(const tile::SharedTile& to, int first_column)>;

    void load_boxes(const Head& kv_head, const Value& first_key, int box_rows) const;
    void gather(const Head& kv_head, const Value& first_key) const;
    /// Loads the parts of a block that arrive with one of its halves.
    void load_half(int half, const Value& stage, const LoadColumns& load) const;

    const KeyStream& stream_;
    const KernelContext& context_;
    ir::Builder& builder_;
    /// The first of this warp's rows in each block.
    Value first_row_;
    tile::RingWriter ring_;
    tile::StageCursor tail_;
  };

  /// Returns whether an inspector stands between the loaders and the scorer.
  bool is_inspected() const { return inspected_ring.stages > 0; }

  /// Testing whether any chosen key of a block is hidden would hold up the scorer, so a spare warp does that.
  class Inspector {
   public:
    explicit Inspector(const KeyStream& stream) : stream_(stream), ring_(stream.ring) {}

    /// Waits for the next block, and tells the scorer of it and of whether it needs masking.
    void pass_on(const Value& partial) const;

   private:
    const KeyStream& stream_;
    tile::RingReader ring_;
  };

  /// The scorer's place in the ring. It frees no half, since it is done with a block before the summers start on it.
  class Keys {
   public:
    explicit Keys(const KeyStream& stream);

    tile::SharedTile next_half() const;
    /// Returns what the inspector has said of the block whose second half has just arrived.
    Value is_partial() const;
    /// Returns the tail of the block whose second half has just arrived.
    tile::SharedTile tail() const;
    /// Moves on to the next tail, once the scores are complete.
    void release_tail() const;

   private:
    const KeyStream& stream_;
    tile::RingReader ring_, tail_ring_;
    tile::StageCursor tail_;
    Variable latest_;
  };

  /// A summer's place in the ring. It never waits, since a block has arrived by the time its weights are known.
  class Values {
   public:
    Values(const KeyStream& stream, const Value& half);

    tile::SharedTile current() const;
    /// Frees the current half, and moves on to the same half of the next block.
    void release() const;

   private:
    const KeyStream& stream_;
    tile::RingReader ring_;
  };

  bool brings_tail(int half) const { return half == halves - 1 && has_tails(context.variant); }

  KernelContext context;
  tile::SharedTile values, tails;
  tile::Ring ring;
  /// These two have stages only if the keys are widened.
  tile::Ring tail_ring, landing_ring;
  /// Only its barriers for full stages are used. A stage also has a flag, which says whether its block needs masking.
  tile::Ring inspected_ring;
  ir::SharedAddress flags;
};

}  // namespace attnjit::attention::latent
