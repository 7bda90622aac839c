// NVIDIA GPUs as devices.
#pragma once

#include <memory>
#include <optional>

#include "runtime/device.hpp"

namespace attnjit::cuda {

/// Returns the number of NVIDIA GPUs, or zero if there is no usable driver. It warns if a driver is installed but
/// doesn't work.
int count_devices();

/// Opens a GPU without creating a context. If no `target` is given, it takes the newest that both the GPU and the
/// driver can run.
std::unique_ptr<runtime::Device> open_device(int ordinal, std::optional<Target> target = {});

}  // namespace attnjit::cuda
