// Measuring how far an output is from what it should be, and how far rounding alone may take it.
//
// The tuner compares one schedule with another, and the tools compare a kernel with float64. This header needs only the
// public API, so that both can use it.
#pragma once

#include <cstdint>
#include <span>

#include "attnjit/dtype.hpp"

namespace attnjit::detail {

/// What an output is compared with. Another kernel's output has rounding errors of its own, so it is allowed more.
enum class Against : std::uint8_t { float64, another_kernel };

/// Below this a computation in the type loses precision, so a smaller number is rounded as if it had this size.
double underflow_threshold(DType dtype);

/// Gathers the error of o or of a gradient, one row at a time.
class RowErrors {
 public:
  /// `dtype` is the narrowest type that the computation goes through.
  RowErrors(DType dtype, Against against);

  /// `term_squares` is the sum of the squared norms of the terms that were added to make the row, or 0 if that is
  /// unknown. Where terms cancel, the row is judged by their size instead of its own. `noise` is the norm of an error
  /// that the row may have whatever its size.
  void add(std::span<const double> got, std::span<const double> wanted, double term_squares, double noise);

  /// Returns the largest of three measures: the whole output's relative L2 error; a fraction of the worst row's error,
  /// relative to that row's own norm; and a third of the largest error, relative to the largest value. It is NaN if the
  /// output has a NaN or a misplaced infinity.
  double error() const;
  double tolerance() const { return tolerance_; }
  std::int64_t rows() const { return rows_; }

 private:
  double tolerance_;
  double row_slack_;
  double least_;
  std::int64_t rows_ = 0;
  bool invalid_ = false;
  double worst_row_ = 0;
  double error_squares_ = 0, squares_ = 0, noise_squares_ = 0;
  double largest_error_ = 0, largest_ = 0;
};

/// Gathers the error of lse. An lse comes from float32 sums of weights that are never rounded, so its tolerance follows
/// the precision of the scores and not that of o.
class LseErrors {
 public:
  /// `uses_tanh` says that only one of the two sides takes its scores through the GPU's approximate tanh.
  LseErrors(DType dtype, Against against, bool uses_tanh = false);

  void add(double got, double wanted);

  /// Returns the largest |got - wanted| / (1 + |wanted| / 8), or NaN if any was NaN.
  double error() const { return worst_; }
  double tolerance() const { return tolerance_; }
  std::int64_t rows() const { return rows_; }

 private:
  double tolerance_;
  double worst_ = 0;
  std::int64_t rows_ = 0;
};

}  // namespace attnjit::detail
