// Forward with each tile's keys shared out among several blocks, for when there are few tiles and many keys.
//
// Each block leaves a normalised float32 output and an lse in the workspace, and a second kernel combines them.
#pragma once

#include "attention/blocks/block_lists.hpp"
#include "attention/scores/weighted_sum.hpp"
#include "tile/copy/global_copy.hpp"

namespace attnjit::attention {

constexpr int max_splits = 128;

class SplitResults {
 public:
  /// Reserves their workspace. `tiles_across` is a value of the recipe: how many tiles have the same queries.
  SplitResults(const KernelContext& context, const Value& tiles_across);

  /// With 1, blocks write o and lse themselves.
  Value count_on_host() const { return count_; }
  Value count() const { return context_.builder.parameter("splits", count_); }

  /// The blocks that one split visits. It follows the lengths, and there is still at least one.
  Blocks share_of(const Blocks& all, const Value& split, const Block& nothing) const;
  tile::GlobalMatrix output(const Head& head, const Value& split) const;
  void store_lse(const Head& head, const Value& split, const Value& row, const LogSum& lse,
                 const Value& condition) const;

  /// Adds the kernel that writes o and lse.
  void build_combine() const;

 private:
  /// Numbers the rows of all splits, heads and sequences.
  static Value place(const KernelContext& context, const Value& split, const Value& head, const Value& index);
  Partial merge_splits(const KernelContext& context, const Value& head, const Value& index, const Value& column,
                       const Value& sharing) const;

  KernelContext context_;
  // In the recipe.
  Value count_;
  Value outputs_;
  Value lses_;
};

}  // namespace attnjit::attention
