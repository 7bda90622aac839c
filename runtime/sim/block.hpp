// The simulator runs a block one warp at a time. Each warp goes on until it has to wait, and then the next takes its
// turn.
#pragma once

#include <vector>

#include "runtime/sim/execution.hpp"

namespace attnjit::sim {

/// A Block holds one multiprocessor's storage, and is reused for block after block of a launch.
class Block {
 public:
  explicit Block(Launch& launch);

  /// Runs the block with this index. At the first fault, it throws a DeviceError that names the warp and the
  /// instruction.
  void run(int index);

  /// Returns the bank cycles of all the blocks that have run here so far.
  const BankCycles& bank_cycles() const { return bank_cycles_; }

 private:
  /// Runs a warp until it has to wait, and returns whether it got any further.
  bool take_turn(Warp& warp);
  /// Executes one instruction, or returns false if the instruction has to wait.
  bool execute(const Execution& execution);
  void branch(const ir::Instruction& instruction, Warp& warp) const;
  static void retire(Warp& warp);
  bool finished(const Warp& warp) const { return warp.position >= std::ssize(code_.kernel.body); }
  [[noreturn]] void report(std::string_view problem) const;
  [[noreturn]] void report_deadlock() const;

  Launch& launch_;
  const Code& code_;
  int index_ = 0;
  std::vector<Warp> warps_;
  SharedMemory shared_;
  Barriers barriers_;
  BankCycles bank_cycles_;
};

}  // namespace attnjit::sim
