// Describing tensors to TMA.
#pragma once

#include <array>
#include <cstdint>

#include "emitters/ptx/emit.hpp"
#include "runtime/cuda/driver.hpp"

namespace attnjit::cuda {

struct alignas(ptx::tensor_map_alignment) EncodedMap {
  std::array<std::byte, ptx::tensor_map_bytes> bytes;
};

/// Has the driver encode a tensor map. The thread must have a current context.
Status encode(const ir::TensorMap<std::uint64_t>& map, EncodedMap& encoded);

/// Returns whether the driver insists on nested strides. cuda.h says that each stride of a tensor map must span the
/// axes before it, but the hardware needs no such thing, and the kernels' maps don't keep to that rule. The thread must
/// have a current context.
bool demands_nested_strides();

}  // namespace attnjit::cuda
