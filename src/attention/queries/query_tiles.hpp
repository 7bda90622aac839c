// Work that is cut along the queries: a block takes a tile of them, and walks the keys that they see.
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
  /// Of the output.
  Value first_column;
  /// Which share of the keys.
  Value split;

  /// In the matrix of its heads.
  Value first_row() const { return first_query * head.together; }
  Head kv_head() const { return {head.sequence, kv_head_index}; }
};

/// The arguments and features that every warp of such a kernel shares.
class QueryTiles {
 public:
  QueryTiles(const KernelContext& context, Grid grid);

  void for_each_tile(const std::function<void(const QueryTile&)>& body) const;
  Blocks key_blocks(const QueryTile& tile) const;

  // A tile as words, for one warp to tell others.
  static int word_count(const Variant& variant, const Tiling& tiling) {
    return Sequences::word_count(variant) + (has_pieces(variant, tiling) ? 4 : 3);
  }
  std::vector<Value> to_words(const QueryTile& tile) const;
  QueryTile from_words(std::span<const Value> words) const;

  KernelContext context;
  Sequences sequences;
  Features features;
  /// Where results go if the keys are split.
  std::optional<SplitResults> split_results;

 private:
  /// Each slice of each split is a piece of work.
  static bool has_pieces(const Variant& variant, const Tiling& tiling) {
    return tiling.block_d < variant.value_width || tiling.splits != 1;
  }
  /// Tiles side by side in a sequence, as a value of the recipe.
  Value head_tiles() const;
  QueryTile with_piece(const Head& head, const Value& kv_head_index, const Value& first_query,
                       const Value& piece) const;

  BlockLists lists_;
  int slices_;
  WorkOrder order_;
};

}  // namespace attnjit::attention
