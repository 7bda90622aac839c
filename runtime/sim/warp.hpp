// A Warp holds one warp's state: where it is, its registers, and the asynchronous work that it has started.
#pragma once

#include <array>
#include <bit>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "runtime/sim/clock.hpp"
#include "runtime/sim/code.hpp"

namespace attnjit::sim {

using LaneMask = std::uint64_t;
constexpr int max_lanes = 64;

/// Gives an operand's value in each lane, whether it is a register or a constant.
class Lanes {
 public:
  Lanes(const ir::Word* values, bool constant) : values_(values), step_(constant ? 0 : 1) {}
  ir::Word operator[](int lane) const { return values_[lane * step_]; }

 private:
  const ir::Word* values_;
  std::ptrdiff_t step_;
};

/// Holds work that takes effect only when a wait demands it, so that a missing wait shows.
class AsyncQueue {
 public:
  using Work = std::function<void()>;

  void add(Work work) { open_.push_back(std::move(work)); }
  void commit() { groups_.push_back(std::exchange(open_, {})); }
  void wait(std::size_t groups_left);
  bool idle() const;

 private:
  std::vector<Work> open_;
  std::deque<std::vector<Work>> groups_;
};

class Warp : public Agent {
 public:
  Warp(const Code& code, int index);

  /// Prepares for a new block, whose clocks start at `start`.
  void reset(Time start);

  int lanes() const { return lanes_; }
  Lanes read(const ir::Operand& operand) const {
    return {operand.is_constant() ? &operand.bits : &registers_[offset(operand)], operand.is_constant()};
  }
  std::span<ir::Word> lanes_of(const ir::Operand& operand) {
    return std::span(registers_).subspan(offset(operand), lanes_);
  }

  /// Reads an operand that must have one value in all active lanes, and faults if it doesn't.
  ir::Word uniform(const ir::Operand& operand) const;

  template <class Visit>
  void for_active_lanes(Visit visit) const {
    for (LaneMask rest = active; rest != 0; rest &= rest - 1) visit(std::countr_zero(rest));
  }

  /// Sets the active lanes of `result` to `value(lane)`, which may read the old contents.
  template <class Compute>
  void write(const ir::Operand& result, Compute value) {
    std::array<ir::Word, max_lanes> values;
    for_active_lanes([&](int lane) { values[lane] = value(lane); });
    for_active_lanes([&](int lane) { registers_[offset(result) + lane] = values[lane]; });
  }

  void run_arithmetic(const ir::Instruction& instruction);

  /// Faults if the instruction touches registers that asynchronous work is using, or if it is a wgmma whose registers
  /// have been written since the last `wgmma_fence`.
  void check_register_hazards(const ir::Instruction& instruction);
  /// Counts the registers of a wgmma, or of an access to tensor memory, as in use (+1) or no longer (-1).
  void hold_registers(const ir::Instruction& instruction, int change);
  void wgmma_fence() { ++fences_; }

  AsyncQueue& queue(ir::Queue which) { return queues_[static_cast<int>(which)]; }

  int position = 0;
  LaneMask active = 0;
  /// For each open divergent region, this holds what `active` was outside it.
  std::vector<LaneMask> outer_masks;
  /// While the warp waits at a named barrier, this holds how often that barrier had opened when the warp arrived.
  std::optional<int> barrier_generation;

 private:
  struct RegisterUse {
    int running_reads = 0;
    int running_writes = 0;
    /// This counts the wgmma fences that came before the register's last ordinary write.
    int written_at = -1;
  };

  std::size_t offset(const ir::Operand& operand) const {
    return static_cast<std::size_t>(places_[operand.id]) * lanes_;
  }
  LaneMask all_lanes() const { return ~LaneMask{0} >> (max_lanes - lanes_); }

  int lanes_;
  std::span<const int> places_;
  std::vector<ir::Word> registers_;
  std::vector<RegisterUse> uses_;
  int fences_ = 0;
  std::array<AsyncQueue, 5> queues_;
};

}  // namespace attnjit::sim
