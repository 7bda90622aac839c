// The least and the greatest value that the parts of a mask take over runs of queries or of keys.
//
// Range analysis knows nothing of a tensor's elements. But in `doc[q] == doc[kv]` each side depends on one position
// alone, so its bounds can be measured in one pass over the rows. They then settle most blocks, and whole groups of
// blocks, with no look at any score.
#pragma once

#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

/// For a whole warp: the bounds of `visibility.terms_of(side)` over the sequence's rows from `first` to `last`.
Visibility::Bounds measure_terms(const KernelContext& context, const Visibility& visibility, const Head& head,
                                 Side side, const Value& first, const Value& last);

/// A group has as many blocks as a warp has lanes.
enum class Grain : std::uint8_t { block, group };

/// Those bounds for each block and each group of one side, in the workspace.
class MaskSummaries {
 public:
  /// If the side has any terms, this adds a kernel that measures them before the one of `reader`.
  MaskSummaries(const KernelContext& reader, const Visibility& visibility, Side side, int block_rows);

  int rows(Grain grain) const { return block_rows_ * (grain == Grain::group ? reader_.builder.target().lanes : 1); }
  /// Each lane may ask about another block or group. It must have some of the sequence's rows.
  Visibility::Bounds read(const Head& head, Grain grain, const Value& index) const;

 private:
  void build_kernel(const Value& heads) const;
  Value address(const KernelContext& context, const Head& head, Grain grain, const Value& index) const;

  KernelContext reader_;
  Side side_;
  int block_rows_;
  std::vector<Expression> terms_;
  /// In the recipe, for each grain.
  std::array<Value, 2> starts_;
};

}  // namespace attnjit::attention
