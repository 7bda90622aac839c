// Tiles in Blackwell's tensor memory, and the products that go there.
//
// Tensor memory has 128 rows. One warp of a block, the multiplier, starts every product, and never touches a result.
// The warps that compute load results into their registers, a row for each lane, and store left operands back. A
// `Relay` passes some columns between the two sides.
#pragma once

#include <variant>

#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"
#include "tile/pipeline/ring.hpp"

namespace attnjit::tile {

/// Some columns of all the rows. Narrower elements than float32 share the 32-bit columns of the memory.
struct TensorTile {
  /// Returns a view of some columns of a float32 tile.
  TensorTile columns(const Value& first, int count) const { return {builder, address + first, count}; }
  /// Returns a tile of as many columns in another type, which lies over the start of this one.
  TensorTile as(DType narrower) const { return {builder, address, width, narrower}; }

  ir::Builder* builder;
  Value address;
  int width;
  DType dtype = DType::f32;
};

/// A block's share of tensor memory.
class TensorMemory {
 public:
  /// Declares the word of shared memory through which the warps learn the address.
  static SharedSlot declare(SharedLayout& layout) { return layout.add("address of tensor memory", 4, 4); }

  /// Allocates at least this many columns. The block must synchronise between this and `all`.
  TensorMemory(ir::Builder& builder, const SharedSlot& slot, int columns);

  TensorTile all() const;
  /// Waits for all warps of the block or pair, which must all call it, and frees the memory.
  void free() const;

 private:
  ir::Builder& builder_;
  ir::SharedAddress address_;
  int columns_;
};

// These two return when the move is over. The team must start at the first warp of a warpgroup.
void load(const RegisterTile& to, const TensorTile& from);
void store(const TensorTile& to, const RegisterTile& from);

/// Has the multiplier start result = left · right, or result += left · right where `accumulate` is true. Its products
/// take effect in order, so one may overwrite what an earlier one reads. In a pair of blocks, `right` is this block's
/// half of the columns, and the first block starts the products of both.
void start_product(const TensorTile& result, const std::variant<TensorTile, SharedTile>& left, const SharedTile& right,
                   const Value& accumulate = false);

/// At a meeting, the multiplier of a pair's second block tells that of the first that its operands are ready. It
/// doesn't wait there, so something else must keep it from getting two meetings ahead.
class Meeting {
 public:
  /// `ring` has one stage, and one writer.
  explicit Meeting(const Ring& ring) : ring_(ring), reader_(ring) {}

  void attend() const;

 private:
  Ring ring_;
  RingReader reader_;
};

/// A relay is a ring of one stage. The multiplier has it first.
class Relay {
 public:
  /// Makes a relay for each of the declared stages, and is the first of them. `warps` is the number that compute on the
  /// columns of one.
  Relay(ir::Builder& builder, const Ring::Barriers& declared, int warps) : ring_(builder, declared, 1, warps) {}

  Relay operator[](const Value& index) const {
    Relay chosen = *this;
    chosen.ring_ = ring_.only(index);
    return chosen;
  }

  class MultiplierEnd {
   public:
    explicit MultiplierEnd(const Relay& relay) : builder_(*relay.ring_.builder), writer_(relay.ring_.only(0)) {}

    /// Waits until the other warps have given the columns back. Calling it again before `send` does nothing.
    void take() const;
    /// Gives the columns to the other warps, once all products so far are over.
    void send() const { writer_.fill_after_products(); }

   private:
    ir::Builder& builder_;
    RingWriter writer_;
  };

  class ComputingEnd {
   public:
    explicit ComputingEnd(const Relay& relay) : builder_(*relay.ring_.builder), reader_(relay.ring_.only(0)) {}

    void take() const;
    void send() const;

   private:
    ir::Builder& builder_;
    RingReader reader_;
  };

 private:
  Ring ring_;
};

}  // namespace attnjit::tile
