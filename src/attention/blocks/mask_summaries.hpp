// The least and the greatest value that the parts of a mask take over runs of queries or of keys.
//
// Range analysis knows nothing of a tensor's elements. But in `doc[q] == doc[kv]` each side depends on only one
// position, so its bounds can be measured in one pass over the rows. Those bounds then settle most blocks, and whole
// groups of blocks, without evaluating the mask for any score.
#pragma once

#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

/// Measures the bounds of `visibility.terms_of(side)` over the sequence's rows from `first` to `last`. It must be
/// called by a whole warp.
Visibility::Bounds measure_terms(const KernelContext& context, const Visibility& visibility, const Head& head,
                                 Side side, const Value& first, const Value& last);

/// Bounds are kept for single blocks and for groups of them. A group has as many blocks as a warp has lanes.
enum class Grain : std::uint8_t { block, group };

/// The bounds of one side's terms over each block and each group, stored in the workspace.
class MaskSummaries {
 public:
  /// If the side has any terms, this adds a kernel that measures them, to be launched before the kernel of `reader`.
  MaskSummaries(const KernelContext& reader, const Visibility& visibility, Side side, int block_rows);

  int rows(Grain grain) const { return block_rows_ * (grain == Grain::group ? reader_.builder.target().lanes : 1); }
  /// Loads the bounds of a block or a group, which must contain some of the sequence's rows. Each lane may ask about a
  /// different one.
  Visibility::Bounds read(const Head& head, Grain grain, const Value& index) const;

 private:
  void build_kernel(const Value& heads) const;
  Value address(const KernelContext& context, const Head& head, Grain grain, const Value& index) const;

  KernelContext reader_;
  Side side_;
  int block_rows_;
  std::vector<Expression> terms_;
  /// The address of the bounds for each grain, as values of the recipe.
  std::array<Value, 2> starts_;
};

}  // namespace attnjit::attention
