// AMD GPUs as devices.
#pragma once

#include <memory>
#include <optional>

#include "runtime/device.hpp"

namespace attnjit::hip {

/// Zero if there is no usable runtime.
int count_devices();

/// A GPU runs only its own target's code, so `target` can only confirm it.
std::unique_ptr<runtime::Device> open_device(int ordinal, std::optional<Target> target = {});

}  // namespace attnjit::hip
