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

  /// Fills the tensor with NaN, so that an element that nobody writes is noticed.
  HostTensor(DType dtype, const Dims& shape);

  /// Returns normally distributed values, which are the same for the same seed.
  static HostTensor random(DType dtype, const Dims& shape, std::uint64_t seed);

  std::int64_t size() const { return std::ssize(bytes) / size_of(dtype); }
  float get(std::int64_t index) const { return read_element(&bytes[index * size_of(dtype)], dtype); }
  void set(std::int64_t index, float value) { write_element(&bytes[index * size_of(dtype)], dtype, value); }

  /// The view must only be read. Its type is not const, so that it also fits the output fields of a `HostCall`.
  Tensor view() const { return Tensor::contiguous(const_cast<std::byte*>(bytes.data()), dtype, shape); }

  DType dtype = DType::f32;
  Dims shape;
  std::vector<std::byte> bytes;
};

using HostTensors = std::map<std::string, HostTensor>;

/// Throws UsageError if a length is negative, or if the tensor is larger than this machine's memory.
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
