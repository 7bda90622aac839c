// Forward with each tile's keys shared out among several thread blocks, for calls that have few tiles and many keys.
//
// Each thread block leaves a normalised float32 output and its log-sum in the workspace, and a second kernel combines
// them.
#pragma once

#include "attention/blocks/block_lists.hpp"
#include "attention/scores/weighted_sum.hpp"
#include "tile/copy/global_copy.hpp"

namespace attnjit::attention {

constexpr int max_splits = 128;

class SplitResults {
 public:
  /// Reserves the workspace for the partial results. `tiles_across` is a value of the recipe that says how many tiles
  /// have the same queries.
  SplitResults(const KernelContext& context, const Value& tiles_across);

  /// These give the number of splits in the recipe and in the kernel. If it is 1, thread blocks write o and lse
  /// directly.
  Value count_on_host() const { return count_; }
  Value count() const { return context_.builder.parameter("splits", count_); }

  /// Returns one split's share of a tile's blocks, which follows the lengths on the device. A split whose share is
  /// empty gets the single block `nothing`.
  Blocks share_of(const Blocks& all, const Value& split, const Block& nothing) const;
  tile::GlobalMatrix output(const Head& head, const Value& split) const;
  void store_lse(const Head& head, const Value& split, const Value& row, const LogSum& lse,
                 const Value& condition) const;

  /// Adds the kernel that combines the partial results, and writes o and lse.
  void build_combine() const;

 private:
  /// Returns the number of a query's row in the workspace, among the rows of all splits, heads and sequences.
  static Value place(const KernelContext& context, const Value& split, const Value& head, const Value& index);
  Partial merge_splits(const KernelContext& context, const Value& head, const Value& index, const Value& column,
                       const Value& sharing) const;

  KernelContext context_;
  // These values of the recipe are the number of splits, and the addresses of the partial outputs and log-sums.
  Value count_;
  Value outputs_;
  Value lses_;
};

}  // namespace attnjit::attention
