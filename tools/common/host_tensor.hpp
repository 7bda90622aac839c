// Dense tensors in host memory, and their copies on a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit::tools {

struct HostTensor {
  HostTensor() = default;

  /// Filled with NaN, so that an element that nobody writes is noticed.
  HostTensor(DType dtype, const Dims& shape);

  /// Normally distributed, and the same for the same seed.
  static HostTensor random(DType dtype, const Dims& shape, std::uint64_t seed);

  std::int64_t size() const { return std::ssize(bytes) / size_of(dtype); }
  float get(std::int64_t index) const { return read_element(&bytes[index * size_of(dtype)], dtype); }
  void set(std::int64_t index, float value) { write_element(&bytes[index * size_of(dtype)], dtype, value); }

  /// For reading only, though it fits where an output is expected.
  Tensor view() const { return Tensor::contiguous(const_cast<std::byte*>(bytes.data()), dtype, shape); }

  DType dtype = DType::f32;
  Dims shape;
  std::vector<std::byte> bytes;
};

using HostTensors = std::map<std::string, HostTensor>;

/// Throws UsageError if the size is negative or absurd.
std::size_t byte_count(const Dims& shape, int element_bytes);

std::string to_string(const Dims& dims);

class DeviceTensor {
 public:
  DeviceTensor(const Device& device, const HostTensor& contents);

  Tensor view() const { return view_; }
  HostTensor download() const;

 private:
  Device device_;
  Buffer buffer_;
  Tensor view_;
};

}  // namespace attnjit::tools
