// Which keys each query sees: for single scores, and for whole blocks. All masks are parts of one expression.
#pragma once

#include "attention/scores/terms.hpp"
#include "expr/solve.hpp"

namespace attnjit::attention {

/// Consecutive blocks of queries or of keys. If there are none, `last` means nothing.
struct BlockRange {
  Value last;
  Value count;
};

class Visibility {
 public:
  explicit Visibility(const KernelContext& context);

  // Blocks outside these are hidden. The second is for all heads.
  BlockRange key_blocks(const Head& head, const Span& queries, int block_size) const;
  BlockRange query_blocks(const Sequence& sequence, const Span& keys, int block_size) const;

  /// Whether some of a rectangle may be visible, and whether all of it surely is.
  struct Verdict {
    Value some;
    Value all;
  };
  /// A block mask can overrule the user's function and mask tensor, but not the rest.
  enum class Part : std::uint8_t { whole, outside_block_mask, within_block_mask };
  /// What some of the mask's terms are known to be within a rectangle.
  using Bounds = std::vector<std::pair<Expression, expr::Range>>;
  Verdict verdict(const Head& head, const Position& first, const Position& last, Part part = Part::whole,
                  const Bounds& bounds = {}) const;

  /// The integers and conditions in the mask that come from tensors and vary along this side alone, as `doc[q]` does.
  /// A block mask stands in for them.
  std::vector<Expression> terms_of(Side side) const;

  /// False if the whole block is visible.
  Value may_hide(const ScoreBlock& scores) const;
  /// For each position. It is cheapest if most of them differ only on the side that is `across`.
  std::vector<Value> visible(const Head& head, const std::vector<Position>& positions, Side across) const;
  /// For each register.
  std::vector<Value> visible(const ScoreBlock& scores) const;
  /// Sets hidden scores to -inf, and `then` does more. A block that is wholly visible costs one branch.
  void apply(const ScoreBlock& scores, const ir::Body& then = [] {}) const;

 private:
  /// For a whole warp.
  expr::RangeAnalysis analyse(const Head& head, std::map<std::string, expr::Range> intervals) const;

  KernelContext context_;
  Expression built_in_;
  Expression of_user_;
  Expression mask_;
};

}  // namespace attnjit::attention
