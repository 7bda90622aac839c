// This class simulates a block's tensor memory, and records for each warp's share of a column who wrote it and who read
// it.
//
// A warp's access counts for others only once the warp has waited for it and then fenced, and only if they have a fence
// of their own after the barrier. The tensor cores are an agent like a warp, which a commit makes arrive at an
// mbarrier. Their products take effect at once, since the clocks show any access that didn't wait for them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/program.hpp"
#include "runtime/sim/clock.hpp"
#include "runtime/sim/launch.hpp"

namespace attnjit::sim {

/// Every method throws Fault for an access that is out of bounds, unordered or of unwritten memory.
class TensorMemory {
 public:
  /// Consecutive columns of all rows, or of the 32 rows of one warp.
  struct Columns {
    int first = 0;
    int count = 0;
    int first_row = 0;
    int rows = ir::tensor_rows;
  };

  /// `cores` is the agent after the last warp. A pair of blocks shares it.
  explicit TensorMemory(Agent& cores);

  /// Forgets all that happened before `start`, which is later than every time so far.
  void reset(Time start);

  /// Returns the address of the columns.
  int allocate(int count);
  void free(const Agent& warp, ir::Word address, int count);
  bool is_allocated() const { return count_ > 0; }

  /// Returns the words of a column, one for each row. Only what has been passed to `start` or `multiply` may be
  /// touched.
  std::span<std::int32_t> column(int index) {
    return std::span(words_).subspan(static_cast<std::size_t>(index) * ir::tensor_rows, ir::tensor_rows);
  }

  /// These two bracket a warp's load or store.
  void start(const Agent& warp, const Columns& columns, Access access);
  void finish(const Agent& warp, const Columns& columns, Access access);
  /// Makes the tensor cores follow a warp, which must be the same one all through the block.
  void drive(const Agent& warp);
  /// Records an access by the tensor cores, for the warp that drives them.
  void multiply(const Agent& warp, const Columns& columns, Access access);

  void fence_before(const Agent& warp);
  void fence_after(const Agent& warp) { acquired_[warp.id] = warp.clock; }

  Agent& cores;

 private:
  struct Stamp {
    Time time = 0;
    int agent = 0;
  };

  template <class Visit>
  void for_cells(const Columns& columns, Visit visit) const;
  void check(const Agent& warp, bool for_cores, const Columns& columns, Access access) const;
  void check_order(const Agent& warp, bool for_cores, const Stamp& earlier, int cell) const;
  void stamp(const Columns& columns, Access access, const Stamp& stamp);

  Time start_ = 0;
  int first_ = 0;
  int count_ = 0;
  bool has_allocated_ = false;
  int driver_ = -1;
  std::vector<std::int32_t> words_;
  std::vector<Stamp> writes_;
  /// This holds the time of the last read, indexed by agent and then by cell.
  std::vector<std::vector<Time>> reads_;
  /// For each warp, this holds all that it was ordered after at its last `fence_after`.
  std::vector<Clock> acquired_;
};

}  // namespace attnjit::sim
