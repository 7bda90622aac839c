// Giving a block's warps different roles, and keeping them in step.
#pragma once

#include <functional>
#include <vector>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

constexpr int producer_warps = ir::warps_per_warpgroup;

/// The registers that each thread of a block of `warps` can have.
int registers_per_thread(const ir::TargetInfo& target, int warps);

/// The same for consumers, once the producers have given up all that they can.
int registers_per_consumer(const ir::TargetInfo& target, int consumer_warps, int other_warps = producer_warps);

/// Runs each of up to four `producers` on a warp of the first warpgroup, then any `helper` on the second, and
/// `consumer` on all later warps.
void specialise(ir::Builder& builder, const std::vector<ir::Body>& producers,
                const std::function<void(const Team&)>& consumer, const std::function<void(const Team&)>& helper = {});

/// Some warps of a block `open` it and all the others `pass` it, which orders what the first wrote before what the
/// second read. The first only wait for the second on a target that has no other kind of barrier.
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
  /// Emits nothing unless `enabled`.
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
