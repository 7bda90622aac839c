#include "tile/pipeline/roles.hpp"

#include <algorithm>

#include "support/arithmetic.hpp"

namespace attnjit::tile {
namespace {

using ir::warps_per_warpgroup;

// A thread gets its registers in eights, and each of a multiprocessor's four schedulers has its own quarter of them.
constexpr int register_granule = 8;
constexpr int schedulers = 4;

// Returns the registers that one thread from each of `groups` warpgroups have between them at launch.
int register_pool(const ir::TargetInfo& target, int groups) {
  return groups * registers_per_thread(target, groups * warps_per_warpgroup);
}

int first_consumer(const std::vector<Role>& producers) {
  int warps = 0;
  for (const Role& role : producers) warps += role.warps;
  return round_up(warps, warps_per_warpgroup);
}

// Gives the warps from `first` on to the consumers in order.
void consume(ir::Builder& builder, std::span<const Consumer> consumers, int first, int at_launch) {
  const Consumer& next = consumers.front();
  builder.when(
      consumers.size() == 1 ? Value(true) : builder.warp() < first + next.warps,
      [&] {
        if (next.registers > at_launch) builder.grow_registers(next.registers / register_granule * register_granule);
        next.body({&builder, builder.warp() - first, next.warps, MatrixUnit::warpgroup});
      },
      [&] { consume(builder, consumers.subspan(1), first + next.warps, at_launch); });
}

}  // namespace

int registers_per_thread(const ir::TargetInfo& target, int warps) {
  const int share = target.registers_per_block / (target.lanes * schedulers * ((warps + schedulers - 1) / schedulers));
  return std::min(share / register_granule * register_granule, target.registers_per_thread);
}

int registers_per_consumer(const ir::TargetInfo& target, int consumer_warps, int other_warps, int kept) {
  const int groups = consumer_warps / warps_per_warpgroup;
  const int others = other_warps / warps_per_warpgroup;
  const int share = (register_pool(target, groups + others) - others * kept) / groups;
  return std::min(share / register_granule * register_granule, target.registers_per_thread);
}

void specialise(ir::Builder& builder, const std::vector<Role>& producers,
                const std::function<void(const Team&)>& consumer, int kept) {
  const int first = first_consumer(producers);
  const int warps = builder.warps() - first;
  specialise(builder, producers, {{warps, registers_per_consumer(builder.target(), warps, first, kept), consumer}});
}

void specialise(ir::Builder& builder, const std::vector<Role>& producers, const std::vector<Consumer>& consumers) {
  const int at_launch = registers_per_thread(builder.target(), builder.warps());
  int spare = register_pool(builder.target(), builder.warps() / warps_per_warpgroup);
  for (const Consumer& consumer : consumers) spare -= consumer.warps / warps_per_warpgroup * consumer.registers;
  spare /= first_consumer(producers) / warps_per_warpgroup;
  const bool rebalance =
      std::ranges::any_of(consumers, [&](const Consumer& each) { return each.registers > at_launch; });
  const auto produce = [&] {
    if (rebalance) builder.shrink_registers(spare / register_granule * register_granule);
    int first = 0;
    for (const Role& role : producers) {
      const Value warp = builder.warp() - first;
      builder.when(role.warps == 1 ? builder.warp() == first : within(warp, role.warps),
                   [&] { role.body({&builder, role.warps == 1 ? 0 : warp, role.warps}); });
      first += role.warps;
    }
  };
  builder.when(builder.warp() < first_consumer(producers), produce,
               [&] { consume(builder, consumers, first_consumer(producers), at_launch); });
}

void Gate::open() const {
  builder_->target().has(ir::Feature::named_barriers) ? builder_->barrier_arrive(barrier_, builder_->warps()) : pass();
}

PingPong::PingPong(const Team& team, bool enabled) {
  if (!enabled) return;
  builder_ = team.builder;
  const int groups = team.warps / warps_per_warpgroup;
  const int first = builder_->reserve_barriers(groups);
  const Value group = team.warp / warps_per_warpgroup;
  own_ = group + first;
  next_ = select(group == groups - 1, first, own_ + 1);
  builder_->when(group == groups - 1, [&] { pass_turn(); });
}

void PingPong::wait_for_turn() const {
  if (builder_ != nullptr) builder_->barrier_sync(own_, 2 * warps_per_warpgroup);
}

void PingPong::pass_turn() const {
  if (builder_ != nullptr) builder_->barrier_arrive(next_, 2 * warps_per_warpgroup);
}

}  // namespace attnjit::tile
