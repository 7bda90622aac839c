// Work that is cut along the keys: a block takes a tile of them, and walks the queries that see them.
#pragma once

#include "attention/backward_pass.hpp"
#include "attention/score_function.hpp"
#include "attention/visibility.hpp"
#include "attention/work_order.hpp"

namespace attnjit::attention {

struct KeyTile {
  Head kv_head;
  /// Which part of the KV head's group of query heads.
  Value part;
  Value first_key;
};

/// The arguments and features that every warp of such a kernel shares.
class KeyTiles {
 public:
  KeyTiles(const KernelContext& context, const BackwardPass& pass, Blocks blocks);

  void for_each_tile(const std::function<void(const KeyTile&)>& body) const;

  KernelContext context;
  Sizes sizes;
  ScoreFunction score_function;
  Visibility visibility;
  QueryBlocks query_blocks;
  PartSums part_sums;
  Value heads_per_part;

 private:
  WorkOrder order_;
};

/// Steps through the blocks of queries that see a tile, last first, and through the heads within each. All tiles of a
/// KV head so start at the same place and keep in step, which keeps Q, dO and the sums for dQ in L2.
class QueryWalk {
 public:
  QueryWalk(const KeyTiles& tiles, const KeyTile& tile);

  /// May be zero.
  Value steps() const { return steps_; }

  Head head() const { return {batch_, head_}; }
  Value first_query() const { return block_ * blocks_.rows(); }
  Value block_id() const { return blocks_.id(head(), block_); }
  void advance() const;

 private:
  const QueryBlocks& blocks_;
  Value batch_;
  Value first_head_;
  Value heads_;
  Variable head_;
  Variable block_;
  Value steps_;
};

}  // namespace attnjit::attention
