#include "tuning/output_check.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "support/arithmetic.hpp"
#include "tuning/errors.hpp"

namespace attnjit::detail {
namespace {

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

// Gives `visit` each element of a tensor, from two copies of its region. If both are NaN they agree, and count as
// zeros.
template <class Visit>
void for_each_pair(const NamedTensor& tensor, const std::vector<std::byte>& now, const std::vector<std::byte>& right,
                   Visit visit) {
  for_each_element(tensor, [&](std::int64_t at) {
    const double got = read_element(&now[at], tensor.view.dtype);
    const double wanted = read_element(&right[at], tensor.view.dtype);
    std::isnan(got) && std::isnan(wanted) ? visit(0.0, 0.0) : visit(got, wanted);
  });
}

LseErrors compare_lse(const NamedTensor& tensor, const std::vector<std::byte>& now, const std::vector<std::byte>& right,
                      DType dtype) {
  // The residual is what rounding took from lse. It changes wholly with lse's last bit, so it only has to be written.
  const bool is_residual = tensor.is(TensorId::lse_residual);
  LseErrors errors(dtype, Against::another_kernel);
  for_each_pair(tensor, now, right,
                [&](double got, double wanted) { errors.add(is_residual && !std::isnan(got) ? wanted : got, wanted); });
  return errors;
}

RowErrors compare_rows(const NamedTensor& tensor, const std::vector<std::byte>& now,
                       const std::vector<std::byte>& right, DType dtype) {
  // Shorter rows are taken several at a time, since one alone could be near zero by chance.
  constexpr std::int64_t least_columns = 32;
  const std::int64_t columns = round_up(least_columns, tensor.length(3));
  double squares = 0;
  std::int64_t elements = 0;
  for_each_pair(tensor, now, right, [&](double /*got*/, double wanted) {
    if (std::isfinite(wanted)) squares += wanted * wanted;
    ++elements;
  });
  // A row whose terms cancel, as in dq of a query that sees one key, is left with the noise of a usual row's terms.
  const double noise = 0x1p-12 * std::sqrt(squares / static_cast<double>(ceil_div(elements, columns)));

  RowErrors errors(dtype, Against::another_kernel);
  std::vector<double> got_row;
  std::vector<double> wanted_row;
  for_each_pair(tensor, now, right, [&](double got, double wanted) {
    got_row.push_back(got);
    wanted_row.push_back(wanted);
    if (--elements > 0 && std::ssize(got_row) < columns) return;
    errors.add(got_row, wanted_row, 0, noise);
    got_row.clear();
    wanted_row.clear();
  });
  return errors;
}

}  // namespace

OutputCheck::OutputCheck(const Device& device, CallTensors tensors, DType dtype, Stream stream)
    : device_(device), stream_(stream), dtype_(dtype) {
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.is_output() || tensor.empty()) continue;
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
    const NamedTensor& tensor = output.tensor;
    const auto complaint = [&](const auto& errors) -> std::string {
      if (errors.error() <= errors.tolerance()) return {};
      return fmt::format("its {} differs from the default's by {:.2g}", tensor.name, errors.error());
    };
    std::string text = tensor.is(TensorId::lse) || tensor.is(TensorId::lse_residual)
                           ? complaint(compare_lse(tensor, now, output.right, dtype_))
                           : complaint(compare_rows(tensor, now, output.right, dtype_));
    if (!text.empty()) return text;
  }
  return {};
}

}  // namespace attnjit::detail
