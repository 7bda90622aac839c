// Work that is cut along the keys: a block takes a tile of them, and walks the queries that see them.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/blocks/block_lists.hpp"
#include "attention/scores/features.hpp"
#include "attention/work/work_order.hpp"

namespace attnjit::attention {

struct KeyTile {
  Head kv_head;
  /// Which part of the KV head's group of query heads.
  Value part;
  Value first_key;
  /// Of dK and dV.
  Value first_column;
  /// 1 to walk the queries from the first to the last.
  Value ascends;
};

/// The arguments and features that every warp of such a kernel shares.
class KeyTiles {
 public:
  KeyTiles(const KernelContext& context, const BackwardPass& pass, Grid grid);

  void for_each_tile(const std::function<void(const KeyTile&)>& body) const;

  // A tile as words, for one warp to tell others.
  static int word_count(const Variant& variant, Grid grid) {
    return Sequences::word_count(variant) + (is_dynamic(variant, Side::keys, grid) ? 3 : 4);
  }
  std::vector<Value> to_words(const KeyTile& tile) const;
  KeyTile from_words(std::span<const Value> words) const;

  KernelContext context;
  Sequences sequences;
  Features features;
  BlockLists lists;
  QueryBlocks query_blocks;
  PartSums part_sums;
  Value heads_per_part;

 private:
  /// A tile is cut into parts or into slices, never both. `piece` counts whichever it is.
  KeyTile tile_of(const Head& kv_head, const Value& piece, const Value& first_key, const Value& ascends) const;

  Grid grid_;
  int slices_;
  WorkOrder order_;
};

/// Steps through the blocks of queries that see a tile, and through the heads within each.
///
/// Q, dO and the sums for dQ stay in L2 only if a KV head's tiles keep in step. Causal tiles have just the last block
/// in common, so those that start together walk down from it, and those that end together walk up to it.
class QueryWalk {
 public:
  QueryWalk(const KeyTiles& tiles, const KeyTile& tile);

  /// May be zero.
  Value steps() const { return heads_ * blocks_.count; }
  Head head() const { return {sequence_, head_}; }
  /// Asking may read memory.
  Block block() const { return blocks_.at(step_); }
  void advance() const;

 private:
  Sequence sequence_;
  Blocks blocks_;
  Value first_head_;
  Value heads_;
  Value ascends_;
  Variable head_;
  Variable step_;
};

}  // namespace attnjit::attention
