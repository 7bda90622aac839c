// Causal attention through the C++ API, on the first GPU or else on the simulator.
//
// With q = 0 every visible key has the same weight, so row i of the output is the mean of the first i + 1 values.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <vector>

#include <attnjit/attnjit.hpp>

int main() try {
  using attnjit::DType;
  using attnjit::Tensor;
  constexpr std::int64_t length = 200;
  constexpr int head_dim = 64;
  const attnjit::Dims shape{1, length, 1, head_dim};  // batch, rows, heads, head_dim

  const auto device = attnjit::Device::open();
  std::vector<std::uint16_t> host(length * head_dim);
  const std::size_t bytes = host.size() * sizeof host[0];
  const attnjit::Buffer zeros = device.allocate(bytes);
  const attnjit::Buffer values = device.allocate(bytes);
  const attnjit::Buffer output = device.allocate(bytes);
  device.upload(zeros.data(), host.data(), bytes);
  for (std::size_t n = 0; n < host.size(); ++n) {
    const std::size_t row = n / head_dim;
    attnjit::write_element(&host[n], DType::f16, static_cast<float>(row));
  }
  device.upload(values.data(), host.data(), bytes);

  const attnjit::Config config{.dtype = DType::f16, .head_dim = head_dim, .mask = {.causal = true}};
  const attnjit::ForwardTensors tensors{.q = Tensor::contiguous(zeros.data(), DType::f16, shape),
                                        .k = Tensor::contiguous(values.data(), DType::f16, shape),
                                        .v = Tensor::contiguous(values.data(), DType::f16, shape),
                                        .o = Tensor::contiguous(output.data(), DType::f16, shape)};

  // The simplest way is one call, which compiles the kernel the first time and later finds it in the cache.
  attnjit::forward(device, config, tensors);

  // The other way is to make a plan once. Running a plan never compiles, allocates or waits.
  const auto plan = attnjit::ForwardPlan::compile(device, config, attnjit::classify(tensors));
  plan.run(tensors);

  device.download(host.data(), output.data(), bytes);
  const float last = attnjit::read_element(&host.back(), DType::f16);
  std::printf("on %s, the mean of 0 to 199 is %g\n", device.info().name.c_str(), last);
  return std::abs(last - 99.5F) < 0.1F ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
