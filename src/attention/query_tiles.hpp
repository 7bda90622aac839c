// Work that is cut along the queries: a block takes a tile of them, and walks the keys that they see.
#pragma once

#include "attention/block_lists.hpp"
#include "attention/features.hpp"
#include "attention/work_order.hpp"

namespace attnjit::attention {

struct QueryTile {
  Head head;
  Value kv_head_index;
  Value first_query;
  /// Of the output.
  Value first_column;

  Head kv_head() const { return {head.sequence, kv_head_index}; }
};

/// The arguments and features that every warp of such a kernel shares.
class QueryTiles {
 public:
  /// `width` is that of the output, which the tiling may cut into slices.
  QueryTiles(const KernelContext& context, int width, Grid grid);

  void for_each_tile(const std::function<void(const QueryTile&)>& body) const;
  Blocks key_blocks(const QueryTile& tile) const { return lists_.of(tile.head, tile.first_query); }

  // A tile as words, for one warp to tell others.
  int word_count() const { return sequences.word_count() + (slices_ > 1 ? 4 : 3); }
  std::vector<Value> to_words(const QueryTile& tile) const;
  QueryTile from_words(std::span<const Value> words) const;

  KernelContext context;
  Sequences sequences;
  Features features;

 private:
  BlockLists lists_;
  int slices_;
  WorkOrder order_;
};

}  // namespace attnjit::attention
