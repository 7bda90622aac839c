#include "runtime/sim/barriers.hpp"

#include <algorithm>

#include "runtime/sim/fault.hpp"

namespace attnjit::sim {

void Barriers::reset(Time start) {
  start_ = start;
  named_ = {};
  cluster_ = {};
  visits_ = {};
  phased_.clear();
}

Time Barriers::latest() const {
  Time time = start_;
  for (const auto& [address, barrier] : phased_) time = std::max(time, barrier.agent.now());
  return time;
}

Barriers::Named& Barriers::named(ir::Word id) {
  if (id < 0 || id >= std::ssize(named_)) fault("there is no barrier {}", id);
  return named_[id];
}

void Barriers::arrive(Warp& warp, ir::Word id, int threads) { arrive(warp, named(id), threads); }
bool Barriers::sync(Warp& warp, ir::Word id, int threads) { return sync(warp, named(id), threads); }
bool Barriers::sync_cluster(Warp& warp, int threads) { return sync(warp, cluster_, threads); }

void Barriers::arrive(Warp& warp, Named& barrier, int threads) {
  if (barrier.arrived > 0 && barrier.expected != threads)
    fault("the barrier is used for {} threads and for {} at once", barrier.expected, threads);
  barrier.expected = threads;
  barrier.arrived += warp.lanes();
  warp.release(barrier.gathering);
  if (barrier.arrived < threads) return;
  barrier = {.generation = barrier.generation + 1, .opened = barrier.gathering};
}

bool Barriers::sync(Warp& warp, Named& barrier, int threads) {
  const int generation = warp.barrier_generation.value_or(barrier.generation);
  if (!warp.barrier_generation) arrive(warp, barrier, threads);
  warp.barrier_generation = generation;
  if (barrier.generation == generation) return false;
  warp.barrier_generation.reset();
  warp.clock.merge(barrier.opened);
  return true;
}

void Barriers::init(Warp& warp, ir::Word address, int arrivals) {
  if (std::ssize(phased_) >= agents_) fault("the simulator follows at most {} warps and mbarriers", max_agents);
  const int agent = first_agent_ + static_cast<int>(phased_.size());
  Phased barrier{.agent = {.id = agent},
                 .initialiser = warp.id,
                 .initialised = warp.now(),
                 .arrivals = arrivals,
                 .pending = arrivals};
  barrier.agent.clock.seen[agent] = start_;
  if (!phased_.emplace(address, std::move(barrier)).second) fault("the mbarrier is initialised twice");
}

Barriers::Phased& Barriers::phased(const Agent& warp, ir::Word address) {
  const auto found = phased_.find(address);
  if (found == phased_.end() || warp.clock.seen[found->second.initialiser] < found->second.initialised) {
    fault("race: uses an mbarrier with no barrier since its initialisation");
  }
  return found->second;
}

void Barriers::Phased::complete_if_ready() {
  if (pending != 0 || bytes_due != 0) return;
  agent.release(completed);
  pending = arrivals;
  ++phase;
}

void Barriers::arrive_at(Agent& warp, ir::Word address, int expected_bytes) {
  Phased& barrier = phased(warp, address);
  if (--barrier.pending < 0) fault("the mbarrier gets more than its {} arrivals in one phase", barrier.arrivals);
  barrier.bytes_due += expected_bytes;
  warp.release(barrier.agent.clock);
  barrier.complete_if_ready();
}

void Barriers::arrive_from_peer(Agent& warp, ir::Word address, int expected_bytes) {
  visits_.seen[warp.id] = warp.now();
  arrive_at(warp, address, expected_bytes);
}

bool Barriers::has_outlasted_peers(const Clock& end) const {
  return std::ranges::equal(visits_.seen, end.seen, std::less_equal{});
}

void Barriers::add_transfer(const Warp& warp, ir::Word address, int bytes, Transfer transfer) {
  phased(warp, address).transfers.emplace_back(bytes, std::move(transfer));
}

bool Barriers::try_wait(Warp& warp, ir::Word address, ir::Word parity) {
  Phased& barrier = phased(warp, address);
  if (barrier.phase % 2 == parity && barrier.pending == 0) {
    for (const auto& [bytes, transfer] : std::exchange(barrier.transfers, {})) {
      transfer(barrier.agent);
      barrier.bytes_due -= bytes;
    }
    if (barrier.bytes_due < 0) fault("the mbarrier gets {} bytes more than it expects", -barrier.bytes_due);
    barrier.complete_if_ready();
  }
  if (barrier.phase % 2 == parity) return false;
  warp.clock.merge(barrier.completed);
  return true;
}

bool Barriers::transfers_pending() const {
  return std::ranges::any_of(phased_, [](const auto& entry) { return !entry.second.transfers.empty(); });
}

}  // namespace attnjit::sim
