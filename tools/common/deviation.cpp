#include "common/deviation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace attnjit::tools {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// The worst of many rows is further off than their mean, and the worst of many elements further still.
constexpr double row_slack = 2;
constexpr double element_slack = 3;

double tolerance_for(DType dtype) {
  switch (dtype) {
    case DType::f32: return 2e-5;
    case DType::f16: return 1e-3;
    case DType::e4m3:
    case DType::e4m3fnuz: return 6e-2;
    default: return 8e-3;
  }
}

// A matmul of 8-bit floats may keep only 14 bits of its sums, and the GPU's tanh is good to 11 bits.
double lse_tolerance_for(DType dtype, bool uses_tanh) {
  if (dtype == DType::f32) return tolerance_for(dtype);
  if (is_fp8(dtype)) return 4e-3;
  return uses_tanh ? 1e-3 : 5e-5;
}

}  // namespace

double dot(const Row& a, const Row& b) { return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0); }

Term::Term(Row row) : values(std::move(row)), norm(std::sqrt(dot(values, values))) {}

void Expected::add(double factor, double size, const Term& term) {
  if (size != 0) term_squares += size * term.norm * size * term.norm;
  for (std::size_t n = 0; n < sum.size() && factor != 0; ++n) sum[n] += factor * term.values[n];
}

// Kernels flush float32's subnormals to zero, which is within any tolerance of the larger number given here.
double underflow_threshold(DType dtype) { return dtype == DType::f16 ? 0x1p-14 : 0x1p-100; }

void Errors::add(const Row& got, const Expected& wanted) {
  ++rows_;
  if (got.empty()) return;
  double error_squares = 0;
  double squares = 0;
  for (std::size_t n = 0; n < got.size(); ++n) {
    if (got[n] == wanted.sum[n] && std::isinf(got[n])) continue;
    const double difference = std::abs(got[n] - wanted.sum[n]);
    invalid_ |= !std::isfinite(difference);
    error_squares += difference * difference;
    squares += wanted.sum[n] * wanted.sum[n];
    largest_error_ = std::max(largest_error_, difference);
    largest_ = std::max(largest_, std::abs(wanted.sum[n]));
  }
  // Noise counts as the rounding of a value this large.
  const double noisy = wanted.noise / tolerance_for(dtype_);
  const double root_columns = std::sqrt(got.size());
  const double own =
      std::max(std::sqrt(std::max(squares, wanted.term_squares)), underflow_threshold(dtype_) * root_columns);
  worst_row_ = std::max(worst_row_, std::sqrt(error_squares) / (row_slack * own + noisy));
  error_squares_ += error_squares;
  squares_ += squares;
  noise_squares_ += noisy * noisy;
  largest_ = std::max(largest_, noisy / root_columns);
}

Deviation Errors::deviation(std::string_view name, std::int64_t rows) const {
  double error = 0;
  if (largest_error_ > 0) {
    const double whole = std::sqrt(error_squares_ / std::max(squares_, noise_squares_));
    error = std::max({whole, worst_row_, largest_error_ / largest_ / element_slack});
  }
  return {std::string(name), invalid_ ? infinity : error, tolerance_for(dtype_), rows_, rows};
}

LseErrors::LseErrors(DType dtype, bool uses_tanh) : tolerance_(lse_tolerance_for(dtype, uses_tanh)) {}

void LseErrors::add(double got, double wanted) {
  ++rows_;
  if (got == wanted) return;
  const double error = std::abs(got - wanted) / (1 + std::abs(wanted) / 8);
  worst_ = std::max(worst_, std::isnan(error) ? infinity : error);
}

}  // namespace attnjit::tools
