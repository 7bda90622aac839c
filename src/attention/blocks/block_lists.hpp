// The blocks that each tile visits.
//
// Where solving the mask says all there is to say, they are a range. Otherwise a small kernel goes first, and writes a
// list for each tile of the blocks that aren't hidden.
#pragma once

#include "attention/blocks/list_storage.hpp"
#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

struct Block {
  Value index;
  Value first_row;
  /// Whether it needs masking, if a list says so.
  std::optional<Value> partial{};
};

/// Last first.
struct Blocks {
  Value count;
  std::function<Block(const Value& step)> at;
};

/// The range that solving the mask leaves for the tile at `first_row`.
BlockRange solved_blocks(const Visibility& visibility, const Cut& cut, const Head& head, const Value& first_row);
/// A block that reads as zeros and is masked.
Block block_beyond_the_keys(const Sequence& sequence, int block_rows);

class BlockLists {
 public:
  /// For a kernel whose tiles cut up `side`.
  BlockLists(const KernelContext& context, Side side);

  /// A tile of queries has at least one, so that pipelines need no empty case: if it sees nothing, it gets a block
  /// wholly beyond the keys. For a tile of keys, `head` is the KV head.
  Blocks of(const Head& head, const Value& first_row) const;
  /// That block.
  Block beyond_the_keys(const Sequence& sequence) const { return block_beyond_the_keys(sequence, cut_.block_rows); }

 private:
  Blocks read(const StoredList& list, const Sequence& sequence) const;

  KernelContext context_;
  Visibility visibility_;
  Cut cut_;
  std::optional<ListStorage> lists_;
};

}  // namespace attnjit::attention
