// Forward with each tile's keys shared out among several blocks, for when there are few tiles and many keys.
//
// Each block leaves a normalised float32 output and an lse in the workspace, and a second kernel combines them.
#pragma once

#include "attention/block_lists.hpp"
#include "tile/global_copy.hpp"

namespace attnjit::attention {

/// The blocks that one split visits. It follows the lengths, and there is still at least one.
Blocks share_of(const Blocks& all, const Value& split, int splits, const Block& nothing);

class SplitResults {
 public:
  /// Reserves their workspace.
  explicit SplitResults(const KernelContext& context);

  tile::GlobalMatrix output(const Head& head, const Value& split) const;
  Value lse_address(const Head& head, const Value& split, const Value& row) const;

  /// Adds the kernel that writes o and lse.
  void build_combine() const;

 private:
  /// Numbers the rows of all splits, heads and sequences.
  static Value place(const KernelContext& context, const Value& split, const Value& head, const Value& index);

  KernelContext context_;
  // In the recipe.
  Value outputs_;
  Value lses_;
};

}  // namespace attnjit::attention
