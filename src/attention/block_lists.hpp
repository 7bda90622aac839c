// The blocks that each tile visits.
//
// Where solving the mask says all there is to say, they are a range. Otherwise a small kernel goes first, and writes a
// list for each tile: its length, then its blocks that aren't hidden.
#pragma once

#include "attention/visibility.hpp"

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

class BlockLists {
 public:
  /// For a kernel whose tiles cut up `side`.
  BlockLists(const KernelContext& context, Side side);

  /// A tile of queries has at least one, so that pipelines need no empty case: if it sees nothing, it gets a block
  /// wholly beyond the keys, which reads as zeros and is masked. For a tile of keys, `head` is the KV head.
  Blocks of(const Head& head, const Value& first_row) const;
  /// That block.
  Block beyond_the_keys(const Sequence& sequence) const;

 private:
  void build_lists() const;
  BlockRange range_of(const Visibility& visibility, const Head& head, const Value& first_row) const;
  Value list_of(const KernelContext& context, const Head& head, const Value& first_row) const;

  KernelContext context_;
  Visibility visibility_;
  Side side_;
  int tile_rows_;
  int block_rows_;
  // In the recipe.
  Value head_step_;
  Value heads_;
  Value list_words_;
  Value lists_;
};

}  // namespace attnjit::attention
