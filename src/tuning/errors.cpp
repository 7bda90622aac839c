#include "tuning/errors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace attnjit::detail {
namespace {

struct Tolerances {
  double f32, f16, bf16, fp8;

  double of(DType dtype) const {
    if (is_fp8(dtype)) return fp8;
    if (dtype == DType::f32) return f32;
    return dtype == DType::f16 ? f16 : bf16;
  }
};

struct Limits {
  Tolerances rows;
  // A matmul of 8-bit floats may keep only 14 bits of its sums, which shows even in lse.
  Tolerances lse;
  // The worst of many rows is further off than their mean, so one row may have this multiple of the tolerance.
  double row_slack;
};

constexpr Limits limits_against(Against against) {
  if (against == Against::float64) return {{2e-5, 1e-3, 8e-3, 6e-2}, {2e-5, 5e-5, 5e-5, 4e-3}, 2};
  return {{1e-4, 2e-3, 1e-2, 1e-1}, {1e-4, 1e-4, 1e-4, 8e-3}, 3};
}

// The worst of many elements may have this multiple of the tolerance.
constexpr double element_slack = 3;
// For all types but f32, kernels use the GPU's tanh, which is good to 11 bits.
constexpr double lse_tolerance_with_tanh = 1e-3;

}  // namespace

// Kernels flush float32's subnormals to zero, which is within any tolerance of the larger number given here.
double underflow_threshold(DType dtype) { return dtype == DType::f16 ? 0x1p-14 : 0x1p-100; }

RowErrors::RowErrors(DType dtype, Against against)
    : tolerance_(limits_against(against).rows.of(dtype)),
      row_slack_(limits_against(against).row_slack),
      least_(underflow_threshold(dtype)) {}

void RowErrors::add(std::span<const double> got, std::span<const double> wanted, double term_squares, double noise) {
  ++rows_;
  if (got.empty()) return;
  double error_squares = 0;
  double squares = 0;
  for (std::size_t n = 0; n < got.size(); ++n) {
    if (got[n] == wanted[n] && std::isinf(got[n])) continue;
    const double difference = std::abs(got[n] - wanted[n]);
    invalid_ |= !std::isfinite(difference);
    error_squares += difference * difference;
    squares += wanted[n] * wanted[n];
    largest_error_ = std::max(largest_error_, difference);
    largest_ = std::max(largest_, std::abs(wanted[n]));
  }
  // The noise is treated as the rounding error of a row with this norm.
  const double noisy = noise / tolerance_;
  const double root_columns = std::sqrt(got.size());
  const double own = std::max(std::sqrt(std::max(squares, term_squares)), least_ * root_columns);
  worst_row_ = std::max(worst_row_, std::sqrt(error_squares) / (row_slack_ * own + noisy));
  error_squares_ += error_squares;
  squares_ += squares;
  noise_squares_ += noisy * noisy;
  largest_ = std::max(largest_, noisy / root_columns);
}

double RowErrors::error() const {
  if (invalid_) return std::numeric_limits<double>::quiet_NaN();
  if (largest_error_ == 0) return 0;
  const double whole = std::sqrt(error_squares_ / std::max(squares_, noise_squares_));
  return std::max({whole, worst_row_, largest_error_ / largest_ / element_slack});
}

LseErrors::LseErrors(DType dtype, Against against, bool uses_tanh) : tolerance_(limits_against(against).lse.of(dtype)) {
  if (uses_tanh && dtype != DType::f32) tolerance_ = std::max(tolerance_, lse_tolerance_with_tanh);
}

void LseErrors::add(double got, double wanted) {
  ++rows_;
  if (got == wanted) return;
  const double error = std::abs(got - wanted) / (1 + std::abs(wanted) / 8);
  if (std::isnan(error) || error > worst_) worst_ = error;
}

}  // namespace attnjit::detail
