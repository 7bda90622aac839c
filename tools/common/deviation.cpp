#include "common/deviation.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace attnjit::tools {
namespace {

double tolerance_for(DType dtype) {
  switch (dtype) {
    case DType::f32: return 2e-5;
    case DType::f16: return 1e-3;
    case DType::e4m3:
    case DType::e4m3fnuz: return 6e-2;
    default: return 8e-3;
  }
}

}  // namespace

void Errors::add(const Row& got, const Row& wanted, double noise) {
  ++rows_;
  for (std::size_t n = 0; n < got.size(); ++n) {
    if (got[n] == wanted[n] && std::isinf(got[n])) continue;
    invalid_ |= !std::isfinite(got[n] - wanted[n]);
    const double difference = std::abs(got[n] - wanted[n]);
    noise_squares_ += noise * noise;
    largest_noise_ = std::max(largest_noise_, noise);
    error_squares_ += difference * difference;
    squares_ += wanted[n] * wanted[n];
    largest_error_ = std::max(largest_error_, difference);
    largest_ = std::max(largest_, std::abs(wanted[n]));
    pointwise_ = std::max(pointwise_, difference / (1 + std::abs(wanted[n]) / 8));
  }
}

Deviation Errors::deviation(const std::string& name, DType dtype, std::int64_t rows) const {
  const double tolerance = tolerance_for(dtype);
  const double norm = std::max(std::sqrt(squares_), std::sqrt(noise_squares_) / tolerance);
  const double largest = std::max(largest_, largest_noise_ / tolerance);
  double error = largest_error_ == 0 ? 0 : std::max(std::sqrt(error_squares_) / norm, largest_error_ / largest / 3);
  if (name == "lse") error = pointwise_;
  return {name, invalid_ ? std::numeric_limits<double>::infinity() : error, tolerance, rows_, rows};
}

}  // namespace attnjit::tools
