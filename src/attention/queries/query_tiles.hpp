// Work that is cut along the queries: a thread block takes a tile of them, and walks the keys that they see.
#pragma once

#include "attention/scores/features.hpp"
#include "attention/splits/split_keys.hpp"

namespace attnjit::attention {

struct QueryTile {
  Head head;
  Value kv_head_index;
  Value first_query;
  /// The first column of the slice of the output that this tile computes.
  Value first_column;
  /// Says which of the keys this tile takes, if they are split.
  Share share;
  /// If this is only one thread block's part of a cluster's tile, these are the heads and first query of the whole.
  std::optional<std::pair<Head, Value>> whole{};

  /// Returns the tile's first row in the matrix where the rows of its heads alternate.
  Value first_row() const { return first_query * head.together.value() + head.phase; }
  /// Returns how many rows that matrix has from the tile's first on, which may be more than the tile has.
  Value rows_left() const { return head.sequence.queries.extent * head.together.value() - first_row(); }
  /// Returns the rest of the tile after this many rows.
  QueryTile without_rows(const Value& rows) const {
    QueryTile rest = *this;
    if (!whole) rest.whole = {head, first_query};
    rest.first_query = first_query + head.query_in(rows);
    rest.head.phase = head.together.remainder(rows + head.phase);
    return rest;
  }
  Head kv_head() const { return {.sequence = head.sequence, .index = kv_head_index, .list = head.list}; }
};

/// Returns the tile that has one query, with its list of keys, and the `part`-th `block_h` heads of a KV head's group.
QueryTile tile_with_list(const KernelContext& context, const Head& kv_head, const Value& part, const Value& query,
                         const Value& first_column);

/// The arguments and features that all warps share in a kernel that owns tiles of queries.
class QueryTiles {
 public:
  QueryTiles(const KernelContext& context, Grid grid);

  /// Emits `body` for each tile of this thread block. If the work is planned and several warps call this, it needs a
  /// mailbox.
  void for_each_tile(const std::function<void(const QueryTile&)>& body, const Mailbox& mailbox = {}) const;
  Blocks key_blocks(const QueryTile& tile) const;

  // These turn a tile into a few integers and back, so that one warp can tell the others which tile is next. In
  // a cluster, each thread block gets back its own rows.
  static int word_count(const Variant& variant, const Tiling& tiling);
  std::vector<Value> to_words(const QueryTile& tile) const;
  QueryTile from_words(std::span<const Value> words) const;

  KernelContext context;
  Sequences sequences;
  Features features;
  /// This is set only if the keys may be split.
  std::optional<SplitKeys> splits;

 private:
  /// Returns how many tiles it takes to cover all heads for the same queries, as a value of the recipe.
  Value head_tiles() const;
  /// Returns an item's tile, with all of its keys.
  QueryTile tile_of(const WorkItem& item) const;
  /// Returns the heads of a tile whose first is `index`.
  Head heads_from(const Sequence& sequence, const Value& index, const Value& kv_head_index, const Value& phase) const;

  BlockLists lists_;
  int slices_;
  Divisor together_;
  WorkShape shape_;
  WorkOrder order_;
};

}  // namespace attnjit::attention
