// The simulator runs a block one warp at a time. Each warp goes on until it has to wait, and then the next takes its
// turn. The blocks of a cluster run together, as if all their warps were those of one block.
#pragma once

#include <vector>

#include "runtime/sim/execution.hpp"

namespace attnjit::sim {

/// A Block holds the storage of one block, or of one cluster, and is reused all through a launch.
class Block {
 public:
  explicit Block(Launch& launch);

  /// Runs the block or the cluster with this index. At the first fault, it throws a DeviceError that names the warp and
  /// the instruction.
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
  /// Checks that nothing can still reach a block once all its warps have ended.
  void check_end(int rank) const;
  int rank_of(const Warp& warp) const { return warp.id / warps_in_block_; }
  int block_of(const Warp& warp) const { return index_ * code_.kernel.cluster + rank_of(warp); }
  bool finished(const Warp& warp) const { return warp.position >= std::ssize(code_.kernel.body); }
  [[noreturn]] void report(const Warp& warp, std::string_view problem) const;
  [[noreturn]] void report_deadlock() const;

  Launch& launch_;
  const Code& code_;
  int index_ = 0;
  int warps_in_block_;
  /// The warps are numbered through the whole cluster.
  std::vector<Warp> warps_;
  Agent cores_;
  std::vector<Storage> storage_;
  BankCycles bank_cycles_;
};

}  // namespace attnjit::sim
