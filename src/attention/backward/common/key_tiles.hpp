// Work that is cut along the keys: a thread block takes a tile of them, and walks the queries that see them.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/blocks/block_lists.hpp"
#include "attention/scores/features.hpp"
#include "attention/work/work_order.hpp"

namespace attnjit::attention {

struct KeyTile {
  Head kv_head;
  /// Says which of the tile's `Parts` this is.
  Value part;
  Value first_key;
  /// The first column of the slice of dK and dV that this tile computes.
  Value first_column;
  /// This is 1 if the tile walks the queries from the first to the last, and 0 if it walks them backwards.
  Value ascends;
};

/// The arguments and features that all warps share in a kernel that owns tiles of keys.
class KeyTiles {
 public:
  KeyTiles(const KernelContext& context, const BackwardPass& pass, Grid grid);

  void for_each_tile(const std::function<void(const KeyTile&)>& body) const;

  // These turn a tile into a few integers and back, so that one warp can tell the others which tile is next.
  static int word_count(const Variant& variant, Grid grid) {
    return Sequences::word_count(variant) + (is_dynamic(variant, Side::keys, grid) ? 3 : 4);
  }
  std::vector<Value> to_words(const KeyTile& tile) const;
  KeyTile from_words(std::span<const Value> words) const;

  /// Returns the blocks of queries that the tile visits with each of its heads.
  Blocks query_blocks_of(const KeyTile& tile) const;
  /// Returns the first query head that the tile sums over, and the number of them.
  std::pair<Value, Value> heads_of(const KeyTile& tile) const;

  KernelContext context;
  Sequences sequences;
  Features features;
  QueryBlocks query_blocks;
  PartSums part_sums;

 private:
  /// A tile is cut into parts or into slices, but never both, so `piece` is the number of whichever it has.
  KeyTile tile_of(const Head& kv_head, const Value& piece, const Value& first_key, const Value& ascends) const;

  /// This is unset if each tile visits every block.
  std::optional<BlockLists> lists_;
  Value heads_per_part_;
  Divisor query_parts_;
  Grid grid_;
  int slices_;
  WorkOrder order_;
};

/// Steps through the blocks of queries that see a tile, and through the heads within each.
///
/// Q, dO and the sums for dQ stay in L2 only if the tiles of a KV head are at the same queries at the same time. Causal
/// tiles have only the last block of queries in common. So tiles that start together walk down from that block, and
/// tiles that end together walk up to it.
class QueryWalk {
 public:
  QueryWalk(const KeyTiles& tiles, const KeyTile& tile) : QueryWalk(tiles, tile, tiles.heads_of(tile)) {}

  /// Returns the number of steps in the walk, which may be zero.
  Value steps() const { return heads_ * blocks_.count; }
  Head head() const { return {sequence_, head_}; }
  /// Returns the current block of queries. If the mask has lists of blocks, each call emits a load.
  Block block() const { return blocks_.at(step_); }
  void advance() const;

 private:
  QueryWalk(const KeyTiles& tiles, const KeyTile& tile, const std::pair<Value, Value>& heads);

  Sequence sequence_;
  Blocks blocks_;
  Value first_head_;
  Value heads_;
  Value ascends_;
  Variable head_;
  Variable step_;
};

}  // namespace attnjit::attention
