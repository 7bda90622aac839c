// AMD GPUs as devices.
#pragma once

#include <memory>
#include <optional>

#include "runtime/device.hpp"

namespace attnjit::hip {

/// Returns the number of AMD GPUs, or zero if there is no usable HIP runtime.
int count_devices();

/// Opens a GPU. An AMD GPU runs only code for its own architecture, so any other `target` is refused.
std::unique_ptr<runtime::Device> open_device(int ordinal, std::optional<Target> target = {});

}  // namespace attnjit::hip
