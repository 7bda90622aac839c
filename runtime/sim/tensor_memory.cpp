#include "runtime/sim/tensor_memory.hpp"

#include <limits>
#include <utility>

#include "runtime/sim/fault.hpp"

namespace attnjit::sim {
namespace {

// A cell is one warp's rows of one column.
constexpr int cell_rows = ir::tensor_rows / ir::warps_per_warpgroup;
constexpr int cells = ir::warps_per_warpgroup * ir::tensor_columns;

// A warp's access has these two in place of a time, until the warp has waited for it and until it has then fenced.
constexpr Time running = std::numeric_limits<Time>::max();
constexpr Time unfenced = running - 1;

}  // namespace

TensorMemory::TensorMemory(Agent& cores)
    : cores(cores),
      words_(std::size_t{ir::tensor_rows} * ir::tensor_columns),
      writes_(cells),
      reads_(cores.id + 1, std::vector<Time>(cells)),
      acquired_(cores.id) {}

void TensorMemory::reset(Time start) {
  start_ = cores.clock.seen[cores.id] = start;
  has_allocated_ = false;
  driver_ = -1;
}

// The columns come from the end, so that a kernel which takes their address to be 0 fails.
int TensorMemory::allocate(int count) {
  if (std::exchange(has_allocated_, true)) fault("the block allocates tensor memory twice");
  count_ = count;
  return first_ = ir::tensor_columns - count;
}

void TensorMemory::free(const Agent& warp, ir::Word address, int count) {
  if (address != first_ || count != count_) fault("frees columns of tensor memory that the block doesn't have");
  check(warp, false, {first_, count_}, Access::write);
  count_ = 0;
}

template <class Visit>
void TensorMemory::for_cells(const Columns& columns, Visit visit) const {
  if (columns.first < first_ || columns.first + columns.count > first_ + count_) {
    fault("out of bounds: {} columns at {} of tensor memory, of which the block has {}", columns.count,
          columns.first - first_, count_);
  }
  for (int row = columns.first_row; row < columns.first_row + columns.rows; row += cell_rows) {
    for (int n = 0; n < columns.count; ++n) visit(row / cell_rows * ir::tensor_columns + columns.first + n);
  }
}

void TensorMemory::check_order(const Agent& warp, bool for_cores, const Stamp& earlier, int cell) const {
  const bool in_order = earlier.agent == (for_cores ? cores.id : warp.id);
  if (earlier.time < start_ || (in_order && earlier.time != running)) return;
  const auto report = [&](std::string_view kind, std::string_view why) {
    fault("{}: {} used column {} of tensor memory, {}", kind,
          earlier.agent == cores.id ? "the tensor cores" : fmt::format("warp {}", earlier.agent),
          cell % ir::tensor_columns - first_, why);
  };
  if (earlier.time == running) report("missing wait", "and has not waited for that");
  if (earlier.time == unfenced) report("missing tcgen05 fence", "with no fence before a barrier since");
  if (earlier.time > warp.clock.seen[earlier.agent]) report("race", "with no barrier between");
  if (earlier.agent != warp.id && earlier.time > acquired_[warp.id].seen[earlier.agent])
    report("missing tcgen05 fence", "and there is no fence after the barrier between");
}

void TensorMemory::check(const Agent& warp, bool for_cores, const Columns& columns, Access access) const {
  for_cells(columns, [&](int cell) {
    if (access == Access::read && writes_[cell].time < start_)
      fault("unwritten memory: reads column {} of tensor memory", cell % ir::tensor_columns - first_);
    check_order(warp, for_cores, writes_[cell], cell);
    for (int agent = 0; access == Access::write && agent < std::ssize(reads_); ++agent)
      check_order(warp, for_cores, {reads_[agent][cell], agent}, cell);
  });
}

void TensorMemory::stamp(const Columns& columns, Access access, const Stamp& stamp) {
  for_cells(columns, [&](int cell) {
    if (access == Access::write) writes_[cell] = stamp;
    if (access == Access::read) reads_[stamp.agent][cell] = stamp.time;
  });
}

void TensorMemory::start(const Agent& warp, const Columns& columns, Access access) {
  if (columns.first_row != warp.id % ir::warps_per_warpgroup * cell_rows)
    fault("out of bounds: the rows of tensor memory from {} on are another warp's", columns.first_row);
  check(warp, false, columns, access);
  stamp(columns, access, {running, warp.id});
}

void TensorMemory::finish(const Agent& warp, const Columns& columns, Access access) {
  stamp(columns, access, {unfenced, warp.id});
}

void TensorMemory::drive(const Agent& warp) {
  if (driver_ >= 0 && driver_ != warp.id) fault("the products of two warps have no order");
  driver_ = warp.id;
  cores.clock.merge(warp.clock);
}

void TensorMemory::multiply(const Agent& warp, const Columns& columns, Access access) {
  check(warp, true, columns, access);
  stamp(columns, access, {cores.now(), cores.id});
}

void TensorMemory::fence_before(const Agent& warp) {
  const int first = warp.id % ir::warps_per_warpgroup * ir::tensor_columns;
  for (int cell = first; cell < first + ir::tensor_columns; ++cell) {
    if (writes_[cell].agent == warp.id && writes_[cell].time == unfenced) writes_[cell].time = warp.now();
    if (reads_[warp.id][cell] == unfenced) reads_[warp.id][cell] = warp.now();
  }
}

}  // namespace attnjit::sim
