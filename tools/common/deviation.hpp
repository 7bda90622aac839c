// How far a result is from what it should be.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "attnjit/dtype.hpp"

namespace attnjit::tools {

/// Of one output.
struct Deviation {
  std::string name;
  /// The larger of the relative L2 error and a third of the largest error relative to the largest value. For lse, the
  /// largest of |error| / (1 + |value| / 8). Infinite for a NaN or a misplaced infinity.
  double error = 0;
  double tolerance = 0;
  /// How many of the output's rows were compared, of how many.
  std::int64_t rows_checked = 0;
  std::int64_t rows = 0;

  bool acceptable() const { return error <= tolerance; }
};

using Row = std::vector<double>;

/// Gathers a deviation, a row at a time.
class Errors {
 public:
  /// `noise` is the error that rounding must be allowed where terms cancel.
  void add(const Row& got, const Row& wanted, double noise = 0);
  Deviation deviation(const std::string& name, DType dtype, std::int64_t rows) const;

 private:
  std::int64_t rows_ = 0;
  bool invalid_ = false;
  double error_squares_ = 0, squares_ = 0, largest_error_ = 0, largest_ = 0, pointwise_ = 0;
  double noise_squares_ = 0, largest_noise_ = 0;
};

}  // namespace attnjit::tools
