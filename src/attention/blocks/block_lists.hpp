// The blocks that each tile visits.
//
// If the mask can be solved for an interval, a tile's blocks are a range. Otherwise a small kernel runs first, and
// writes for each tile a list of the blocks that aren't hidden.
#pragma once

#include "attention/blocks/list_storage.hpp"
#include "attention/blocks/mask_bits.hpp"
#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

struct Block {
  Value index;
  Value first_row;
  /// Says whether the block needs masking. It is set only for a block that comes from a list.
  std::optional<Value> partial{};
  std::optional<BitsPlace> bits{};

  /// Tells the block's scores what the list knows of their mask. That may start loads, which take a while.
  ScoreBlock describe(ScoreBlock scores) const;
};

/// The blocks that a tile visits. Step 0 is the block with the highest rows, and later steps go down.
struct Blocks {
  Value count;
  std::function<Block(const Value& step)> at;
  /// Returns how many steps visit a block whose index is at least this one.
  std::function<Value(const Value& index)> steps_down_to{};
};

Blocks blocks_in(const BlockRange& range, int block_rows);

/// Returns the range of blocks that solving the mask leaves for the tile that starts at `first_row`.
BlockRange solved_blocks(const Visibility& visibility, const Cut& cut, const Head& head, const Value& first_row);
/// Returns a block that lies wholly past the sequence's keys, so that it reads as zeros and is masked.
Block block_beyond_the_keys(const Sequence& sequence, int block_rows);
/// Returns the blocks in the list of the tile that starts at `first_row`.
Blocks listed_blocks(const KernelContext& context, const ListStorage& lists, const Head& head, const Value& first_row);

class BlockLists {
 public:
  /// Prepares the blocks for a kernel whose tiles cut up `side`, and adds the kernel that lists them if the mask needs
  /// one.
  BlockLists(const KernelContext& context, Side side);

  /// Returns the blocks that a tile visits. A tile of queries always gets at least one, so that pipelines need no empty
  /// case: if it sees nothing, it gets a block beyond the keys. For a tile of keys, `head` is the KV head.
  Blocks of(const Head& head, const Value& first_row) const;
  /// Returns the block that a tile of queries visits when it sees no key.
  Block beyond_the_keys(const Head& head) const;

 private:
  KernelContext context_;
  Visibility visibility_;
  Cut cut_;
  std::optional<ListStorage> lists_;
  std::optional<MaskBits> bits_;
};

}  // namespace attnjit::attention
