// This class simulates a block's shared memory, and records for each word who last wrote it and who read it.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/program.hpp"
#include "runtime/sim/clock.hpp"

namespace attnjit::sim {

/// TMA and wgmma reach shared memory by another path than loads and stores do.
enum class Proxy : std::uint8_t { generic, async };

/// Every method throws Fault for an access that is out of bounds, misaligned, unordered or of unwritten memory.
class SharedMemory {
 public:
  /// The kernel's buffers start at this address. As on the hardware, it isn't zero.
  static constexpr int base = 1024;

  struct Range {
    int buffer = 0;
    ir::Word address = 0;
    int bytes = 0;
    int alignment = 0;
  };

  SharedMemory(const ir::Kernel& kernel, int warps);

  /// Forgets all that happened before `start`, which is later than every time so far.
  void reset(Time start);

  const std::byte* read(const Range& range, const Agent& reader, Proxy proxy = Proxy::generic);
  std::byte* write(const Range& range, const Agent& writer);

  /// These two calls make one asynchronous write. Any access to the range between them is a fault.
  void begin_write(const Range& range, const Agent& issuer, Proxy proxy = Proxy::generic);
  std::byte* finish_write(const Range& range, const Agent& writer, Proxy proxy);

  void proxy_fence(Agent& warp);

  /// Lets the tensor cores, which are the agent after the warps, rely on the proxy fences of the warp that drives them.
  /// In the other block of a pair, that is the warp which has the same place there.
  void lend_fences(int warp) { fenced_.back() = fenced_[warp]; }

  /// Returns the buffer that an address is in. A matrix unit's operand must lie wholly in the one where it starts.
  int buffer_at(int address) const;
  /// Checks only the bounds and the alignment of a range, and returns its offset from `base`.
  int locate(const Range& range) const;

 private:
  struct LastWrite {
    Time time = 0;
    std::uint8_t agent = 0;
    Proxy proxy = Proxy::generic;
    bool in_flight = false;

    bool operator==(const LastWrite&) const = default;
  };

  void check_after_write(const Range& range, int word, const Agent& agent, const char* verb) const;
  /// Returns the time of the warp's last fence that is ordered before what `agent` does now.
  Time last_fence(int warp, const Agent& agent) const;
  /// Returns whether the writer or the reader has had a proxy fence between an ordinary write and this moment.
  bool is_fenced(const LastWrite& write, const Agent& reader) const;
  void check_fenced_reads(const Range& range, const Agent& issuer) const;
  std::string place(const Range& range, int word) const;
  std::string name(int agent) const;

  const ir::Kernel& kernel_;
  int warps_;
  Time start_ = 0;
  std::vector<std::byte> data_;
  std::vector<LastWrite> writes_;
  /// This holds the time of the last read, indexed by warp and then by word.
  std::vector<std::vector<Time>> reads_;
  /// This holds the time of the last read through the generic proxy, indexed by warp and then by word. It is empty
  /// unless the kernel has TMA loads.
  std::vector<std::vector<Time>> generic_reads_;
  /// For each warp, this lists the times of its proxy fences, earliest first.
  std::vector<std::vector<Time>> fences_;
  /// For each warp, this holds all that it was ordered after at its last proxy fence.
  std::vector<Clock> fenced_;
};

}  // namespace attnjit::sim
