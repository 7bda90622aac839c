// Throwing the public errors with formatted messages.
#pragma once

#include <utility>

#include <fmt/core.h>

#include "attnjit/error.hpp"

namespace attnjit {

/// Throws a UsageError, to reject what a caller asked for.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) {
  throw UsageError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void device_error(fmt::format_string<Args...> message, Args&&... args) {
  throw DeviceError(fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void internal_error(fmt::format_string<Args...> message, Args&&... args) {
  throw InternalError("internal error: " + fmt::format(message, std::forward<Args>(args)...));
}

/// Checks an invariant of attnjit's own code, and throws an InternalError if it doesn't hold.
template <class... Args>
void ensure(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) internal_error(message, std::forward<Args>(args)...);
}

}  // namespace attnjit
