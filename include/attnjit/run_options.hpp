// What a call needs besides its tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "attnjit/device.hpp"

namespace attnjit {

/// Device memory for a call's temporaries. It need not be initialised, and calls that overlap need one each.
struct Workspace {
  void* data = nullptr;
  std::size_t size = 0;
};

struct RunOptions {
  Stream stream = nullptr;
  /// At least the plan's `workspace_size`, aligned to 16 bytes. If `forward` or `backward` get none, they take what
  /// they need from `allocate`.
  Workspace workspace{};
  /// These two choose dropout's mask. Give backward those that its forward had, and each forward a new pair.
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
  /// Gives a workspace that lasts until the call's work on the stream is done, such as from a framework's allocator. If
  /// unset, the driver's stream-ordered memory pool does. Plans never call it.
  std::function<void*(std::size_t bytes)> allocate{};
};

}  // namespace attnjit
