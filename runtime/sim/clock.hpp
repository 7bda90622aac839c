// Vector clocks tell the simulator whether one access is ordered before another, however the warps happened to take
// turns.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace attnjit::sim {

using Time = std::uint32_t;

/// The agents are a cluster's warps, then any tensor cores, and then its mbarriers, which stand for the TMA loads that
/// complete on them.
constexpr int max_agents = 96;

/// A clock records, for each agent, the latest of that agent's times that the clock's holder is ordered after.
struct Clock {
  std::array<Time, max_agents> seen{};

  void merge(const Clock& other) {
    for (int agent = 0; agent < max_agents; ++agent) seen[agent] = std::max(seen[agent], other.seen[agent]);
  }
};

/// An agent is a warp or an mbarrier that reads or writes shared memory.
struct Agent {
  int id = 0;
  Clock clock{};

  Time now() const { return clock.seen[id]; }

  /// Orders all that the agent has done before whoever later merges `gate`.
  void release(Clock& gate) {
    gate.merge(clock);
    ++clock.seen[id];
  }
};

}  // namespace attnjit::sim
