// Which keys each query sees: for single scores, and for whole blocks. All masks are parts of one expression.
#pragma once

#include "attention/terms.hpp"
#include "expr/solve.hpp"

namespace attnjit::attention {

/// Blocks of queries or of keys, visited last first.
struct BlockRange {
  Value last;
  Value count;
  int size = 0;

  Value first_row(const Value& step) const { return (last - step) * size; }
};

class Visibility {
 public:
  explicit Visibility(const KernelContext& context);

  /// There is always at least one, so that pipelines need no empty case. Queries that see nothing get a block wholly
  /// beyond the keys, which reads as zeros and is masked.
  BlockRange key_blocks(const Head& head, const Span& queries, int block_size) const;
  /// There may be none.
  BlockRange query_blocks(const Sequence& sequence, const Span& keys, int block_size) const;

  /// False if the whole block is visible.
  Value may_hide(const ScoreBlock& scores) const;
  /// For each register.
  std::vector<Value> visible(const ScoreBlock& scores) const;
  /// Sets hidden scores to -inf, and `then` does more. A block that is wholly visible costs one branch.
  void apply(const ScoreBlock& scores, const ir::Body& then = [] {}) const;

 private:
  /// For a whole warp.
  expr::RangeAnalysis analyse(const Head& head, std::map<std::string, expr::Range> intervals) const;

  KernelContext context_;
  Expression mask_ = true;
};

}  // namespace attnjit::attention
