#include "runtime/cuda/tensor_maps.hpp"

#include <bit>
#include <limits>

namespace attnjit::cuda {

Status encode(const ir::TensorMap<std::uint64_t>& map, EncodedMap& encoded) {
  const auto box = std::bit_cast<std::array<std::uint32_t, 4>>(map.box);
  static constexpr std::array<std::uint32_t, 4> every_element{1, 1, 1, 1};
  const int row_bytes = 2 * map.box[0];
  const int swizzle = std::array{map_swizzle_32, map_swizzle_64, map_swizzle_128}.at(row_bytes / 64);
  return driver().encode_tensor_map(&encoded, map_of_uint16, box.size(), std::bit_cast<void*>(map.address),
                                    map.sizes.data(), map.strides.data(), box.data(), every_element.data(),
                                    map_not_interleaved, swizzle, map_promote_128, map_fill_zeros);
}

bool demands_nested_strides() {
  const auto status_of = [](const std::array<std::uint64_t, 4>& sizes, const std::array<std::uint64_t, 3>& strides) {
    // Encoding a map reads no memory, so any aligned address will do.
    constexpr std::uint64_t nowhere = 256;
    EncodedMap encoded;
    return encode({nowhere, sizes, strides, {64, 64, 1, 1}}, encoded);
  };
  constexpr std::array<std::uint64_t, 4> dense{64, 256, 4, 2};
  constexpr std::uint64_t longest = std::numeric_limits<int>::max();
  // If the driver refuses even a dense tensor, its answers for the other maps would say nothing about strides.
  if (status_of(dense, {128, 128L * 256, 128L * 256 * 4}) != success) return false;
  const Status heads_within_rows = status_of(dense, {128L * 4, 128, 128L * 256 * 4});
  const Status broadcast = status_of(dense, {0, 0, 0});
  const Status ragged = status_of({64, 1 << 30, longest, longest}, {128, 16, (1L << 34) - 128});
  return heads_within_rows != success || broadcast != success || ragged != success;
}

}  // namespace attnjit::cuda
