#include "plan/output_check.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

namespace attnjit::plan {
namespace {

// Of the relative L2 difference: a few times what two orders of rounding give.
double tolerance_of(DType dtype) {
  if (is_fp8(dtype)) return 1e-1;
  if (dtype == DType::f32) return 1e-4;
  return dtype == DType::f16 ? 2e-3 : 1e-2;
}

// Gives `visit` each element's offset in bytes within the tensor's region.
template <class Visit>
void for_each_element(const NamedTensor& tensor, Visit visit) {
  const int bytes = size_of(tensor.view.dtype);
  const auto origin =
      static_cast<std::int64_t>(std::bit_cast<std::uintptr_t>(tensor.view.data) - tensor.region().begin);
  const std::int64_t columns = tensor.length(3);
  const std::int64_t step = tensor.stride(3) * bytes;
  for (std::int64_t line = 0; line < tensor.length(0) * tensor.length(1) * tensor.length(2); ++line) {
    std::int64_t start = origin;
    for (std::int64_t axis = 2, rest = line; axis >= 0; --axis) {
      start += rest % tensor.length(static_cast<int>(axis)) * tensor.stride(static_cast<int>(axis)) * bytes;
      rest /= tensor.length(static_cast<int>(axis));
    }
    for (std::int64_t column = 0; column < columns; ++column) visit(start + column * step);
  }
}

}  // namespace

OutputCheck::OutputCheck(const Device& device, CallTensors tensors, DType dtype, Stream stream)
    : device_(device), stream_(stream), tolerance_(tolerance_of(dtype)) {
  for (const NamedTensor& tensor : tensors) {
    if (tensor.role != Role::output || tensor.empty()) continue;
    Bytes bytes = download(tensor);
    for_each_element(tensor, [&](std::int64_t at) { std::memset(&bytes[at], 0xff, size_of(tensor.view.dtype)); });
    outputs_.push_back({tensor, std::move(bytes), {}});
  }
}

OutputCheck::Bytes OutputCheck::download(const NamedTensor& tensor) const {
  const runtime::Region region = tensor.region();
  Bytes bytes(region.end - region.begin);
  device_.download(bytes.data(), std::bit_cast<void*>(region.begin), bytes.size(), stream_);
  return bytes;
}

// Outputs may lie in one another's gaps, so a copy may only be uploaded while all of them are to be overwritten.
void OutputCheck::poison() const {
  for (const Output& output : outputs_) {
    device_.upload(std::bit_cast<void*>(output.tensor.region().begin), output.poisoned.data(), output.poisoned.size(),
                   stream_);
  }
}

void OutputCheck::remember() {
  for (Output& output : outputs_) output.right = download(output.tensor);
}

std::string OutputCheck::difference() const {
  for (const Output& output : outputs_) {
    const Bytes now = download(output.tensor);
    if (now == output.right) continue;
    const DType dtype = output.tensor.view.dtype;
    double error = 0;
    double norm = 0;
    for_each_element(output.tensor, [&](std::int64_t at) {
      const double got = read_element(&now[at], dtype);
      const double right = read_element(&output.right[at], dtype);
      if (std::isfinite(right)) norm += right * right;
      if (got != right && !(std::isnan(got) && std::isnan(right))) error += (got - right) * (got - right);
    });
    if (error <= tolerance_ * tolerance_ * norm) continue;
    return fmt::format("its {} differs from the default's by {:.2g}", output.tensor.name, std::sqrt(error / norm));
  }
  return {};
}

}  // namespace attnjit::plan
