// How far a result is from what it should be.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "attnjit/dtype.hpp"
#include "src/attention/problem/tensor_table.hpp"

namespace attnjit::tools {

/// Of one output.
struct Deviation {
  std::string name;
  /// The largest of three: the whole output's relative L2 error; half that of the worst row, by the row's own norm; and
  /// a third of the largest error relative to the largest value. For lse, the largest of |error| / (1 + |value| / 8).
  /// Infinite for a NaN or a misplaced infinity.
  double error = 0;
  double tolerance = 0;
  /// How many of the output's rows were compared, of how many.
  std::int64_t rows_checked = 0;
  std::int64_t rows = 0;

  bool checked() const { return rows_checked > 0 || rows == 0; }
  bool acceptable() const { return checked() && error <= tolerance; }
};

using Row = std::vector<double>;

double dot(const Row& a, const Row& b);

/// A row of an input, which sums take as a term.
struct Term {
  explicit Term(Row row);

  Row values;
  double norm;
};

/// What a row of an output should be, and what rounding may do to it.
///
/// The row is a sum of terms. Each is rounded by an amount in proportion to its own size, so where they cancel the
/// sum's norm says too little of the error to expect. The row is then judged by the terms' root sum of squares.
struct Expected {
  /// Adds `factor` times the term. Rounding is in proportion to `size`, which is at least the factor's magnitude.
  void add(double factor, double size, const Term& term);

  Row sum;
  double term_squares = 0;
  /// The norm of the error that float32 leaves where it subtracts nearly equal numbers. A query that sees one key has a
  /// gradient of zero, and gets this much.
  double noise = 0;
};

/// Below this a computation in the type loses precision, so a smaller number is rounded as if it had this size.
double underflow_threshold(DType dtype);

/// Gathers the deviation of o or a gradient, a row at a time.
class Errors {
 public:
  /// `dtype` is the narrowest that the computation goes through.
  explicit Errors(DType dtype) : dtype_(dtype) {}

  void add(const Row& got, const Expected& wanted);
  Deviation deviation(std::string_view name, std::int64_t rows) const;

 private:
  DType dtype_;
  std::int64_t rows_ = 0;
  bool invalid_ = false;
  double worst_row_ = 0;
  double error_squares_ = 0, squares_ = 0, noise_squares_ = 0;
  double largest_error_ = 0, largest_ = 0;
};

/// Gathers the deviation of lse. It comes from float32 sums of weights that are never rounded, so its tolerance follows
/// the precision of the scores and not that of o.
class LseErrors {
 public:
  LseErrors(DType dtype, bool uses_tanh);

  void add(double got, double wanted);
  Deviation deviation(std::int64_t rows) const {
    return {std::string(name_of(attention::TensorId::lse)), worst_, tolerance_, rows_, rows};
  }

 private:
  double tolerance_;
  double worst_ = 0;
  std::int64_t rows_ = 0;
};

}  // namespace attnjit::tools
