// Work that is cut along the queries: a block takes a tile of them, and walks the keys that they see.
#pragma once

#include "attention/score_function.hpp"
#include "attention/visibility.hpp"
#include "attention/work_order.hpp"

namespace attnjit::attention {

struct QueryTile {
  Head head;
  Value kv_head_index;
  Value first_query;

  Head kv_head() const { return {head.batch, kv_head_index}; }
};

/// The arguments and features that every warp of such a kernel shares.
class QueryTiles {
 public:
  QueryTiles(const KernelContext& context, Blocks blocks);

  void for_each_tile(const std::function<void(const QueryTile&)>& body) const;
  KeyBlocks key_blocks(const QueryTile& tile) const;

  KernelContext context;
  Sizes sizes;
  ScoreFunction score_function;
  Visibility visibility;

 private:
  WorkOrder order_;
};

}  // namespace attnjit::attention
