// Telling a machine that has no GPU of a vendor's from one whose driver is broken.
#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "attnjit/error.hpp"
#include "support/log.hpp"

namespace attnjit::runtime {

/// This is thrown if the vendor's library isn't installed, or if it works but finds no GPU.
class NoGpu : public DeviceError {
 public:
  using DeviceError::DeviceError;
};

/// Returns whether a message from `dlerror` says that there is no such library. Any other message starts with the path
/// of a library that can't be loaded, or with the name of a missing dependency.
inline bool is_absent(std::string_view library, std::string_view message) {
  return message.starts_with(std::string(library) + ':');
}

/// Returns the number of GPUs that `count` finds, or 0 if it throws. A broken driver draws one warning for each vendor,
/// and an absent one is only logged.
template <class Count>
int count_gpus(Count count) try {
  return count();
} catch (const NoGpu& error) {
  log(error.what());
  return 0;
} catch (const DeviceError& error) {
  static std::atomic_flag warned;
  if (!warned.test_and_set()) warn(std::string("a GPU's driver is installed but can't be used: ") + error.what());
  return 0;
}

}  // namespace attnjit::runtime
