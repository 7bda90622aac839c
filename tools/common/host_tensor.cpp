#include "common/host_tensor.hpp"

#include <unistd.h>

#include <algorithm>
#include <random>

#include <fmt/ranges.h>

namespace attnjit::tools {

std::size_t byte_count(const Dims& shape, int element_bytes) {
  if (std::ranges::any_of(shape, [](std::int64_t length) { return length < 0; })) {
    throw UsageError(fmt::format("the shape {} has a negative length", to_string(shape)));
  }
  double bytes = element_bytes;
  for (const std::int64_t length : shape) bytes *= static_cast<double>(length);
  const double memory = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (bytes > memory) {
    throw UsageError(fmt::format("a tensor of shape {} takes {:.3g} GB; this machine has {:.3g} GB", to_string(shape),
                                 bytes / 1e9, memory / 1e9));
  }
  return static_cast<std::size_t>(bytes);
}

std::string to_string(const Dims& dims) { return fmt::format("[{}]", fmt::join(dims, ", ")); }

HostTensor::HostTensor(DType dtype, const Dims& shape)
    : dtype(dtype),
      shape(shape),
      bytes(byte_count(shape, size_of(dtype)), dtype == DType::e4m3fnuz ? std::byte{0x80} : std::byte{0xff}) {}

HostTensor HostTensor::random(DType dtype, const Dims& shape, std::uint64_t seed) {
  HostTensor tensor(dtype, shape);
  std::mt19937_64 generator(seed);
  std::normal_distribution<float> normal;
  for (std::int64_t index = 0; index < tensor.size(); ++index) tensor.set(index, normal(generator));
  return tensor;
}

DeviceTensor::DeviceTensor(const Device& device, const HostTensor& contents)
    : device_(device),
      buffer_(device.allocate(contents.bytes.size())),
      view_(Tensor::contiguous(buffer_.data(), contents.dtype, contents.shape)) {
  device.upload(buffer_.data(), contents.bytes.data(), buffer_.size());
}

HostTensor DeviceTensor::download() const {
  HostTensor tensor(view_.dtype, view_.shape);
  device_.download(tensor.bytes.data(), buffer_.data(), buffer_.size());
  return tensor;
}

}  // namespace attnjit::tools
