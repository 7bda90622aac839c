// These helpers give a block's warps different roles, and keep them in step.
#pragma once

#include <concepts>
#include <functional>
#include <vector>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

constexpr int producer_warps = ir::warps_per_warpgroup;

/// Returns how many registers each thread of a block of `warps` can have at launch.
int registers_per_thread(const ir::TargetInfo& target, int warps);

/// The fewest registers that a thread can be left with.
constexpr int fewest_registers = 24;

/// Returns how many registers each consumer thread can have, once the other warps have given up all but `kept` of
/// theirs.
int registers_per_consumer(const ir::TargetInfo& target, int consumer_warps, int other_warps = producer_warps,
                           int kept = fewest_registers);

/// A job for some consecutive warps of a block.
struct Role {
  /// Makes a role for one warp.
  template <std::invocable Body>
  Role(Body body) : warps(1), body([body = std::move(body)](const Team&) { body(); }) {}
  Role(int warps, std::function<void(const Team&)> body) : warps(warps), body(std::move(body)) {}

  int warps;
  std::function<void(const Team&)> body;
};

/// Gives the block's first warps to the `producers` in order, and runs `consumer` on all warpgroups after theirs. The
/// producers keep at least `kept` registers.
void specialise(ir::Builder& builder, const std::vector<Role>& producers,
                const std::function<void(const Team&)>& consumer, int kept = fewest_registers);

/// A job for some warpgroups that compute, and the registers that each of their threads needs.
struct Consumer {
  int warps;
  int registers;
  std::function<void(const Team&)> body;
};

/// Works as the function above does, for `consumers` with different jobs. The producers get the registers that are
/// left.
void specialise(ir::Builder& builder, const std::vector<Role>& producers, const std::vector<Consumer>& consumers);

/// Some warps of a block `open` a gate and all the others `pass` it, which orders the writes of those that open it
/// before the reads of those that pass it. Opening waits for the other warps only on a target without named barriers.
class Gate {
 public:
  explicit Gate(ir::Builder& builder) : builder_(&builder), barrier_(builder.reserve_barriers(1)) {}

  void open() const;
  void pass() const { builder_->barrier_sync(barrier_, builder_->warps()); }

 private:
  ir::Builder* builder_;
  int barrier_;
};

/// Makes a team's warpgroups start their matmuls in turn, so that one's products overlap the others' arithmetic.
class PingPong {
 public:
  /// Unless `enabled` is set, neither this constructor nor any method emits an instruction.
  PingPong(const Team& team, bool enabled);

  void wait_for_turn() const;
  void pass_turn() const;
  void skip_turn() const {
    wait_for_turn();
    pass_turn();
  }

 private:
  ir::Builder* builder_ = nullptr;
  Value own_;
  Value next_;
};

}  // namespace attnjit::tile
