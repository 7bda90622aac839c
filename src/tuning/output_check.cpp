#include "tuning/output_check.hpp"

#include <bit>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include "support/arithmetic.hpp"

namespace attnjit::detail {
namespace {

// Of the relative L2 difference: a few times what two orders of rounding give.
double tolerance_of(DType dtype) {
  if (is_fp8(dtype)) return 1e-1;
  if (dtype == DType::f32) return 1e-4;
  return dtype == DType::f16 ? 2e-3 : 1e-2;
}

// Of |difference| / (1 + |lse| / 8). Its weights are summed unrounded, so only the scores' precision counts.
double lse_tolerance_of(DType dtype) { return is_fp8(dtype) ? 8e-3 : 1e-4; }

// How far an output is from the right one: as a whole, and in its worst row by that row's own norm.
class Distance {
 public:
  explicit Distance(const NamedTensor& tensor) : tensor_(tensor) {}

  void add(double got, double right) {
    // Shorter rows are taken several at a time, as one alone could be near zero by chance.
    constexpr std::int64_t least_columns = 32;
    const std::int64_t columns = round_up(least_columns, tensor_.length(3));
    if (elements_++ % columns == 0) rows_.emplace_back();
    if (std::isfinite(right)) rows_.back().squares += right * right;
    if (got == right || (std::isnan(got) && std::isnan(right))) return;
    rows_.back().errors += (got - right) * (got - right);
    pointwise_ = worse(pointwise_, std::abs(got - right) / (1 + std::abs(right) / 8));
  }

  double pointwise() const { return pointwise_; }

  double relative(double tolerance) const {
    // The worst of many rows is further off than their mean.
    constexpr double slack = 3;
    Sums all;
    for (const Sums& row : rows_) all = {all.errors + row.errors, all.squares + row.squares};
    if (all.errors == 0) return 0;
    // A row whose terms cancel, as in dq of a query that sees one key, is left with the noise of a usual row's terms.
    // Small values of f16 have fewer bits.
    const auto count = static_cast<double>(rows_.size());
    double noise = 0x1p-12 * std::sqrt(all.squares / count);
    if (tensor_.view.dtype == DType::f16) noise += 0x1p-23 * std::sqrt(static_cast<double>(elements_) / count);
    double worst = std::sqrt(all.errors / all.squares);
    for (const Sums& row : rows_) {
      if (row.errors != 0)
        worst = worse(worst, std::sqrt(row.errors) / (slack * std::sqrt(row.squares) + noise / tolerance));
    }
    return worst;
  }

 private:
  struct Sums {
    double errors = 0;
    double squares = 0;
  };

  static double worse(double a, double b) { return std::isnan(a) || a > b ? a : b; }

  const NamedTensor& tensor_;
  std::int64_t elements_ = 0;
  std::vector<Sums> rows_;
  double pointwise_ = 0;
};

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
    const DType dtype = output.tensor.view.dtype;
    Distance distance(output.tensor);
    // What rounding took from lse changes wholly with lse's last bit, so it only has to be written.
    const bool is_residual = output.tensor.is(TensorId::lse_residual);
    for_each_element(output.tensor, [&](std::int64_t at) {
      const double got = read_element(&now[at], dtype);
      const double right = read_element(&output.right[at], dtype);
      distance.add(is_residual && !std::isnan(got) ? right : got, right);
    });
    const bool is_lse = output.tensor.is(TensorId::lse) || is_residual;
    const double tolerance = is_lse ? lse_tolerance_of(dtype_) : tolerance_of(dtype_);
    const double error = is_lse ? distance.pointwise() : distance.relative(tolerance);
    if (error <= tolerance) continue;
    return fmt::format("its {} differs from the default's by {:.2g}", output.tensor.name, error);
  }
  return {};
}

}  // namespace attnjit::detail
