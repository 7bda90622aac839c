// The simulator throws a Fault when a kernel breaks a rule of the hardware.
#pragma once

#include <stdexcept>

#include "support/error.hpp"

namespace attnjit::sim {

/// The block catches a Fault, and adds the kernel, the warp and the instruction to its message.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Args>
[[noreturn]] void fault(fmt::format_string<Args...> message, Args&&... args) {
  throw Fault(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace attnjit::sim
