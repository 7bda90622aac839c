// Runs blocks: each warp goes on until it has to wait, then the next takes its turn.
#pragma once

#include <vector>

#include "runtime/sim/execution.hpp"

namespace attnjit::sim {

/// One multiprocessor's storage, used for block after block.
class Block {
 public:
  explicit Block(Launch& launch);

  /// Throws DeviceError, naming the warp and the instruction, at the first fault.
  void run(int index);

  /// Of all the blocks so far.
  const BankCycles& bank_cycles() const { return bank_cycles_; }

 private:
  /// Returns whether the warp got any further.
  bool take_turn(Warp& warp);
  /// Returns false if the instruction has to wait.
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
