// Which keys each query sees: for single scores, and for whole blocks. All masks are parts of one expression.
#pragma once

#include "attention/scores/terms.hpp"
#include "expr/solve.hpp"

namespace attnjit::attention {

/// The `count` consecutive blocks of queries or of keys that end at block `last`. If there are none, `last` means
/// nothing.
struct BlockRange {
  Value last;
  Value count;

  Value contains(const Value& block) const { return within(last - block, count); }
};

class Visibility {
 public:
  explicit Visibility(const KernelContext& context);

  // Each of these returns a range outside which all blocks are hidden: the blocks of keys for some queries of one head,
  // or the blocks of queries for some keys in any head.
  BlockRange key_blocks(const Head& head, const Span& queries, int block_size) const;
  BlockRange query_blocks(const Sequence& sequence, const Span& keys, int block_size) const;

  /// Says whether some of a rectangle of scores may be visible, and whether all of it surely is.
  struct Verdict {
    Value some;
    Value all;
  };
  /// Selects a part of the mask. A block mask can overrule the user's function and the mask tensor, which are
  /// `within_block_mask`. It can't overrule the built-in masks, which are `outside_block_mask`.
  enum class Part : std::uint8_t { whole, outside_block_mask, within_block_mask };
  /// The ranges that some of the mask's terms are known to stay in, within a rectangle.
  using Bounds = std::vector<std::pair<Expression, expr::Range>>;
  Verdict verdict(const Head& head, const Position& first, const Position& last, Part part = Part::whole,
                  const Bounds& bounds = {}) const;

  /// Returns the integers and conditions in the mask that come from tensors and vary along only this side, as `doc[q]`
  /// does. With a block mask there are none, since that settles the blocks instead.
  std::vector<Expression> terms_of(Side side) const;

  /// Returns whether a block needs masking. It is false only if the whole block is visible.
  Value may_hide(const ScoreBlock& scores) const;
  /// Returns whether each position is visible in its head. It is cheapest if most of the positions differ only on the
  /// side `across`.
  std::vector<Value> visible(const std::vector<Head>& heads, const std::vector<Position>& positions, Side across) const;
  /// Returns whether the score in each register of a block is visible.
  std::vector<Value> visible(const ScoreBlock& scores) const;
  /// If the block needs masking, sets its hidden scores to -inf and runs `then`. A block that is wholly visible costs
  /// one branch.
  void apply(const ScoreBlock& scores, const ir::Body& then = [] {}) const;

 private:
  /// Returns a range analysis whose loads are uniform, so all lanes of a warp must use it together.
  expr::RangeAnalysis analyse(const Head& head, std::map<std::string, expr::Range> intervals) const;

  Value may_hide_chosen(const ScoreBlock& scores) const;

  KernelContext context_;
  Expression built_in_;
  Expression of_user_;
  Expression mask_;
};

}  // namespace attnjit::attention
