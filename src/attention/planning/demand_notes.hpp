// The planner's notes of what each sequence demands, which let it plan before it knows that the lengths are final.
//
// The planner may start while the kernel ahead of it in the stream is still running, and that kernel might be writing
// the lengths. So it plans from a peek, and after its wait checks that the lengths still give the same demands.
#pragma once

#include "attention/planning/cost_model.hpp"

namespace attnjit::attention {

class DemandNotes {
 public:
  DemandNotes(const Sequences& sequences, const CostModel& costs);

  /// True if there are notes for this call. It takes a thread for each slot, and a target whose kernels can start
  /// early.
  Value in_use() const { return in_use_; }

  /// Has each thread note its slot's demand. The block must synchronise before the notes are read.
  void take() const;
  /// Takes the notes again, and returns whether this thread's has changed.
  Value renew() const;
  /// Returns a slot's demand, from the notes if they are in use.
  Demand operator()(const Value& slot) const;

 private:
  std::vector<Value> read(const Value& slot) const;
  void write(const std::vector<Value>& words) const;

  ir::Builder& builder_;
  const CostModel& costs_;
  ir::SharedAddress notes_;
  Value in_use_;
};

}  // namespace attnjit::attention
