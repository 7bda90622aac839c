// Forward with a tile's keys shared out among several work items.
//
// Either the host gives all tiles the same number of splits, or the device plans a number for each sequence. An item
// that has only a share of its tile's keys leaves a partial result, and a last kernel combines those.
#pragma once

#include "attention/blocks/block_lists.hpp"
#include "attention/planning/work_plan.hpp"
#include "attention/splits/partial_results.hpp"

namespace attnjit::attention {

/// Some consecutive steps of a tile's walk over the keys, and what becomes of their result.
struct Share {
  /// These two mean nothing unless the keys can be split. A share may have no steps.
  Value first_step = 0;
  Value steps = 0;
  /// True for the first share of a tile, which is the one that counts the sinks.
  Value opens = true;
  /// True if the share before this one has left its result at `place`, to be folded together with this one's.
  Value resumes = false;
  /// True if the result goes to `place` among the partial results, and false if it goes to o and lse.
  Value is_partial = false;
  Value place = 0;

  /// Returns the share's blocks among all those of its tile. A share with no steps gets the single block `nothing`.
  Blocks of(const Blocks& all, const Block& nothing) const;

  // These turn a share into a few integers and back.
  static constexpr int word_count = 4;
  std::vector<Value> to_words() const;
  static Share from_words(std::span<const Value> words);
};

class SplitKeys {
 public:
  /// Sets the kernel's grid, and reserves the workspace. `shape` describes the tiles before they are split.
  SplitKeys(const Sequences& sequences, const WorkShape& shape, Grid grid);

  void for_each_item(const VisitItem& visit, const Mailbox& mailbox) const;
  /// Visits the shares of one item, whose tile has the blocks `all`. There are several only if the item has several
  /// segments.
  void for_each_share(const WorkItem& item, const Blocks& all, const std::function<void(const Share&)>& visit) const;

  /// Adds the kernel that combines the partial results. Call it once the main kernel is complete.
  void build_combine() const;

  const PartialResults& partials() const { return partials_; }

 private:
  void for_each_segment(const WorkItem& item, const Blocks& all, const Share& whole,
                        const std::function<void(const Share&)>& visit) const;

  KernelContext context_;
  WorkShape shape_;
  std::optional<WorkPlan> plan_;
  /// Without a plan, this value of the recipe is the number of splits that every tile has.
  Value splits_;
  WorkOrder order_;
  PartialResults partials_;
};

}  // namespace attnjit::attention
