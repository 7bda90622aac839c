// Testing a score function or a mask function against a tensor whose elements the test computes in C++.
#pragma once

#include <cstring>

#include "harness/attention.hpp"

namespace attnjit::test {

/// Makes a tensor of i32, i64 or bool without going through float, which would round. `element(n)` gives the nth value
/// in memory.
template <class Element>
tools::HostTensor integers_of(DType dtype, const Dims& shape, Element element) {
  tools::HostTensor tensor(dtype, shape);
  for (std::int64_t n = 0; n < tensor.size(); ++n) {
    const std::int64_t number = element(n);
    std::memcpy(&tensor.bytes[n * size_of(dtype)], &number, size_of(dtype));
  }
  return tensor;
}

inline tools::HostTensor wide_integers(const std::vector<std::int64_t>& numbers) {
  return integers_of(DType::i64, {std::ssize(numbers)}, [&](std::int64_t n) { return numbers[n]; });
}

/// Runs both passes of a call with one function. It compares them with the reference of the same call in which
/// `meaning`, a mask tensor or a bias, takes the function's place.
inline void check_written_out(const Backend& backend, Config config, tools::HostTensors tensors,
                              const tools::HostTensor& meaning) {
  tensors.merge(results(backend, config, tensors));
  for (const std::string& name : indexed_tensors(config)) tensors.erase(name);
  tensors[meaning.dtype == DType::boolean ? "mask" : "bias"] = meaning;
  config.mask_function = config.score_function = "";
  const tools::HostCall call = host_call(config, tensors, tools::TensorLayout::bshd);
  check_results(tools::compare_forward(config, call));
  check_results(tools::compare_backward(config, call));
}

}  // namespace attnjit::test
