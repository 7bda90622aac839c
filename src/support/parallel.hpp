// Spreading independent jobs over the host's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace attnjit {

/// Calls `job` with each number under `count`. If any throw, the rest still run, and the lowest's error is thrown.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace attnjit
