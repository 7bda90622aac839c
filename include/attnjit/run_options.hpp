// What a call needs besides its tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "attnjit/device.hpp"

namespace attnjit {

/// Device memory for a call's temporaries. It need not be initialised. Calls that may run at the same time each need
/// their own.
struct Workspace {
  void* data = nullptr;
  std::size_t size = 0;
};

struct RunOptions {
  Stream stream = nullptr;
  /// The workspace must have at least the plan's `workspace_size`, and be aligned to 16 bytes. If `forward` or
  /// `backward` is given none, it takes what it needs from `allocate`. docs/api.md says when a plan can go without one.
  Workspace workspace{};
  /// The seed and the offset choose dropout's mask. Give each forward call a new pair, and give backward the pair that
  /// its forward had.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  /// Supplies a workspace, for example from a framework's allocator. The memory must last until the call's work on the
  /// stream is done. If this is unset, the driver's stream-ordered memory pool is used. `Plan::run` never calls it.
  std::function<void*(std::size_t bytes)> allocate{};
  /// The number of multiprocessors that this call leaves to other work, on top of the device's own margin. It never
  /// causes a compile, but the size of the workspace can depend on it.
  int multiprocessor_margin = 0;
};

}  // namespace attnjit
