// What the float64 reference expects of a row, and the report of how far an output is from that.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "src/tuning/errors.hpp"

namespace attnjit::tools {

/// The result of comparing one output with the reference.
struct Deviation {
  std::string name;
  /// `RowErrors::error` defines this, or for lse `LseErrors::error`. It is infinite for a NaN or a misplaced infinity.
  double error = 0;
  double tolerance = 0;
  /// How many of the output's rows were compared, and how many it has.
  std::int64_t rows_checked = 0;
  std::int64_t rows = 0;

  bool checked() const { return rows_checked > 0 || rows == 0; }
  bool acceptable() const { return checked() && error <= tolerance; }
};

/// Reports what a `RowErrors` or an `LseErrors` has gathered of an output with this many rows.
Deviation deviation_of(std::string_view name, const auto& errors, std::int64_t rows) {
  const double error = std::isnan(errors.error()) ? std::numeric_limits<double>::infinity() : errors.error();
  return {std::string(name), error, errors.tolerance(), errors.rows(), rows};
}

using Row = std::vector<double>;

double dot(const Row& a, const Row& b);

/// A row of an input with its norm, ready to be a term of a sum.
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
  /// Adds `factor` times the term, which may be shorter than the row. Rounding is in proportion to `size`, which is at
  /// least the factor's magnitude.
  void add(double factor, double size, const Term& term);
  /// Adds to `errors` the difference between this row and the one that a kernel wrote.
  void compare(const Row& got, detail::RowErrors& errors) const { errors.add(got, sum, term_squares, noise); }

  Row sum;
  double term_squares = 0;
  /// The norm of the error that float32 leaves where it subtracts nearly equal numbers. A query that sees one key has a
  /// gradient of zero, and gets this much.
  double noise = 0;
};

}  // namespace attnjit::tools
