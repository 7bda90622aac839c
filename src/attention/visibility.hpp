// Which keys each query sees: for single scores, and for whole blocks.
#pragma once

#include "attention/arguments.hpp"
#include "attention/scores.hpp"

namespace attnjit::attention {

/// The blocks of keys that a tile of queries visits, last first: the masked ones then come at the start.
///
/// There is always at least one, so that pipelines need no empty case. A tile that sees nothing gets a block wholly
/// beyond the keys, which reads as zeros and is masked.
struct KeyBlocks {
  Value last;
  Value count;
  int size = 0;

  Value first_key(const Value& step) const { return (last - step) * size; }
};

class Visibility {
 public:
  Visibility(ir::Builder& builder, const Mask& mask, const Sizes& sizes);

  KeyBlocks key_blocks(const Span& queries, int block_size) const;

  /// From here on, queries see the key. It may be past the last query.
  Value first_query_seeing(const Value& key) const;

  /// Sets hidden scores to -inf. A block that is wholly visible costs one branch.
  void apply(const ScoreBlock& scores) const;

 private:
  /// Negative if the query sees none.
  Value last_key_seen(const Value& query) const;

  ir::Builder* builder_;
  bool causal_;
  Sizes sizes_;
  /// A query's position, less its row.
  Value diagonal_;
};

}  // namespace attnjit::attention
