// This class simulates a block's named barriers and its mbarriers.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "runtime/sim/warp.hpp"

namespace attnjit::sim {

class Barriers {
 public:
  /// A transfer writes a TMA load's bytes to shared memory, on behalf of the agent `writer`.
  using Transfer = std::function<void(const Agent& writer)>;

  /// The block's mbarriers become the `agents` agents from `first_agent` on.
  Barriers(int first_agent, int agents) : first_agent_(first_agent), agents_(agents) {}

  void reset(Time start);
  /// Returns the latest time that any mbarrier's own clock has reached.
  Time latest() const;

  void arrive(Warp& warp, ir::Word id, int threads);
  /// Arrives at a named barrier and waits for it. It returns false while the warp has to wait, and the warp then calls
  /// it again.
  bool sync(Warp& warp, ir::Word id, int threads);
  /// Works as `sync` does, for the barrier of the whole cluster. All its warps must use the same block's.
  bool sync_cluster(Warp& warp, int threads);

  void init(Warp& warp, ir::Word address, int arrivals);
  void arrive_at(Agent& warp, ir::Word address, int expected_bytes);
  /// Works as `arrive_at` does, for a warp that may belong to another block of the cluster.
  void arrive_from_peer(Agent& warp, ir::Word address, int expected_bytes);
  /// Attaches a transfer to an mbarrier. It happens only when a warp waits for that barrier and nothing else is
  /// missing.
  void add_transfer(const Warp& warp, ir::Word address, int bytes, Transfer transfer);
  bool try_wait(Warp& warp, ir::Word address, ir::Word parity);

  bool transfers_pending() const;
  /// Returns whether every arrival from a peer is ordered before this clock.
  bool has_outlasted_peers(const Clock& end) const;

 private:
  struct Named {
    int expected = 0;
    int arrived = 0;
    int generation = 0;
    Clock gathering{};
    Clock opened{};
  };

  struct Phased {
    /// An mbarrier is an agent, whose clock gathers those of the warps that arrive.
    Agent agent{};
    Clock completed{};
    int initialiser = 0;
    Time initialised = 0;
    int arrivals = 0;
    int pending = 0;
    int bytes_due = 0;
    int phase = 0;
    std::vector<std::pair<int, Transfer>> transfers{};

    void complete_if_ready();
  };

  Named& named(ir::Word id);
  Phased& phased(const Agent& warp, ir::Word address);

  static void arrive(Warp& warp, Named& barrier, int threads);
  static bool sync(Warp& warp, Named& barrier, int threads);

  int first_agent_;
  int agents_;
  Time start_ = 0;
  Named cluster_;
  /// This holds the time of each warp's last arrival as a peer.
  Clock visits_;
  std::array<Named, 16> named_{};
  std::map<ir::Word, Phased> phased_;
};

}  // namespace attnjit::sim
