// The room that a kernel's arguments take.
#pragma once

#include "emitters/ptx/emit.hpp"
#include "runtime/device.hpp"

namespace attnjit::runtime {

/// Returns the bytes that a kernel's arguments take, which must not exceed `max_parameter_bytes`. Each number is
/// counted as a 64-bit word.
inline std::size_t parameter_bytes(const ir::Kernel& kernel) {
  std::size_t bytes = 0;
  for (const ir::Parameter& parameter : kernel.parameters) {
    if (parameter.map) bytes += -bytes % ptx::tensor_map_alignment;
    bytes += parameter.map ? ptx::tensor_map_bytes : sizeof(ir::Word);
  }
  return bytes;
}

}  // namespace attnjit::runtime
