// The table in the workspace that the planner writes, and from which thread blocks find their work items.
//
// The items form two lists: one for sequences that have several tiles of queries, which the matmuls limit, and one for
// those with a single tile, which memory limits. Each list has a few classes, from the largest items to the smallest.
// The table has an entry for each sequence and not for each item. An entry says how many items of each class the
// earlier sequences have, so an item's sequence can be found by searching.
#pragma once

#include "attention/addressing/sequences.hpp"

namespace attnjit::attention {

class PlanTable {
 public:
  static constexpr int lists = 2;
  static constexpr int classes = 4;

  // These are the places of the header's words.
  /// For each list, the index of the next item to be drawn.
  static constexpr int counters = 0;
  /// How many thread blocks start on the first list. The others start on the second.
  static constexpr int starters = counters + lists;
  /// The number of rows of the output whose keys are cut, and which therefore have to be combined.
  static constexpr int cut_rows = starters + 1;
  /// For each list and class, the number of items in that class and in the list's earlier ones.
  static constexpr int class_ends = cut_rows + 1;
  static constexpr int header_words = class_ends + lists * classes;

  // These are the places of the words in a sequence's entry.
  /// For each list and class, the number of items that earlier sequences have.
  static constexpr int items_before = 0;
  static constexpr int cut_rows_before = items_before + lists * classes;
  /// The row of the workspace at which the sequence's partial results start.
  static constexpr int first_partial = cut_rows_before + 1;
  static constexpr int splits = first_partial + 1;
  static constexpr int entry_words = splits + 2;

  /// Reserves the workspace.
  PlanTable(ir::ProgramBuilder& program, const Variant& variant);

  /// Returns the same table with its address as a parameter of this kernel, which the methods below need.
  PlanTable in(const KernelContext& context) const;

  Value address(const Value& field) const { return start_ + field * 4; }
  Value address(const Value& slot, const Value& column) const {
    return address(header_words) + (widen(slot) * entry_words + column) * 4;
  }
  /// Loads some consecutive words for a whole warp.
  std::vector<Value> read(const Value& address, int words = 1) const;
  /// Returns the last slot whose word in this column is at most `number`. A whole warp must call it.
  Value search(const Value& column, const Value& number) const;

 private:
  ir::Builder* builder_ = nullptr;
  Value slots_;
  Value start_;
};

}  // namespace attnjit::attention
