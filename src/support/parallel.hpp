// Spreading independent jobs over the host's cores.
#pragma once

#include <cstddef>
#include <functional>

namespace attnjit {

/// Calls `job` with each number from 0 to `count` - 1, on several threads. If some calls throw, the rest still run, and
/// then the error of the one with the lowest number is thrown.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& job);

}  // namespace attnjit
