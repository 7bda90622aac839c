// Work that is cut along the queries: a thread block takes a tile of them, and walks the keys that they see.
#pragma once

#include "attention/blocks/block_lists.hpp"
#include "attention/queries/split_keys.hpp"
#include "attention/scores/features.hpp"
#include "attention/work/work_order.hpp"

namespace attnjit::attention {

struct QueryTile {
  Head head;
  Value kv_head_index;
  Value first_query;
  /// The first column of the slice of the output that this tile computes.
  Value first_column;
  /// Says which share of the keys this tile takes, if they are split.
  Value split;

  /// Returns the tile's first row in the matrix where the rows of its heads alternate.
  Value first_row() const { return first_query * head.together; }
  Head kv_head() const { return {head.sequence, kv_head_index}; }
};

/// The arguments and features that all warps share in a kernel that owns tiles of queries.
class QueryTiles {
 public:
  QueryTiles(const KernelContext& context, Grid grid);

  void for_each_tile(const std::function<void(const QueryTile&)>& body) const;
  Blocks key_blocks(const QueryTile& tile) const;

  // These turn a tile into a few integers and back, so that one warp can tell the others which tile is next.
  static int word_count(const Variant& variant, const Tiling& tiling) {
    return Sequences::word_count(variant) + (has_pieces(variant, tiling) ? 4 : 3);
  }
  std::vector<Value> to_words(const QueryTile& tile) const;
  QueryTile from_words(std::span<const Value> words) const;

  KernelContext context;
  Sequences sequences;
  Features features;
  /// The partial results in the workspace. This is set only if the keys may be split.
  std::optional<SplitResults> split_results;

 private:
  /// Returns whether a tile is cut into several pieces of work, one for each slice of each split.
  static bool has_pieces(const Variant& variant, const Tiling& tiling) {
    return tiling.block_d < variant.value_width || tiling.splits != 1;
  }
  /// Returns how many tiles it takes to cover all heads for the same queries, as a value of the recipe.
  Value head_tiles() const;
  QueryTile with_piece(const Head& head, const Value& kv_head_index, const Value& first_query,
                       const Value& piece) const;

  BlockLists lists_;
  int slices_;
  WorkOrder order_;
};

}  // namespace attnjit::attention
