// The devices that a framework's tensors can be on. These functions may be called from any thread, without the GIL.
#pragma once

#include <string>

#include "attnjit/device.hpp"

namespace attnjit::python {

enum class Platform : std::uint8_t { cpu, cuda, hip };

/// Returns a device, which it opens only once. That of host memory is the simulator.
Device device_at(Platform platform, int ordinal);

/// Opens a device by name, where "cpu" is the simulator that runs calls whose tensors are in host memory.
Device open_device(const std::string& name);

/// Whether attnjit has kernels for the device of this name, and its driver can load them.
bool can_open(std::string_view device);

/// Returns the widest head that both passes take on a device, or 0 if it has no kernels for the type.
int widest_head(const std::string& device, const std::string& dtype);

/// Sets the target that is simulated for calls whose tensors are in host memory.
void set_simulated_target(std::string_view target);

}  // namespace attnjit::python
