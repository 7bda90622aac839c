// Work items that the device plans from the lengths, for a forward call whose sequences can differ in any way.
//
// A kernel of one thread block, the planner, runs first. It decides among how many items each sequence's keys are
// shared out, and writes a `PlanTable`. The persistent thread blocks of the main kernel then draw items, the largest
// first. Some begin with those that the matmuls limit and the rest with those that memory limits, so that both are busy
// at once.
#pragma once

#include <optional>

#include "attention/planning/plan_table.hpp"
#include "attention/work/work_order.hpp"

namespace attnjit::attention {

/// A word of shared memory through which one warp tells the others what it has drawn. It may have other uses while an
/// item is visited. It is unset if only one warp of the thread block goes through the items.
using Mailbox = std::optional<ir::SharedAddress>;

class WorkPlan {
 public:
  /// Adds the planner, and sets the grid of the kernel that `sequences` belongs to.
  WorkPlan(const Sequences& sequences, const WorkShape& shape);

  /// Emits the code that visits each work item of this thread block.
  void for_each_item(const VisitItem& visit, const Mailbox& mailbox) const;

  WorkShape shape;
  PlanTable table;
  // The rest are values of the recipe.
  /// The number of persistent thread blocks.
  Value blocks;
  /// The partial results start with this many rows, in which a thread block keeps the running result of a tile whose
  /// segments it takes one after another.
  Value running_rows;
  /// After those, there is room for this many rows of sequences that are cut. The planner never cuts more.
  Value room;

 private:
  void take(const PlanTable& plan, const Value& list, const Value& item, const std::vector<Value>& class_ends,
            const VisitItem& visit) const;
  Value draw(const Value& counter, const Mailbox& mailbox) const;

  Sequences sequences_;
};

/// Adds the planner to the program, ahead of the kernel of `main`.
void build_planner(const KernelContext& main, const WorkPlan& plan);

}  // namespace attnjit::attention
