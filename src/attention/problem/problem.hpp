// All that decides which kernels a call gets.
#pragma once

#include "attention/problem/variant.hpp"

namespace attnjit::attention {

struct Problem {
  Variant variant;
  /// These four mean what they do in `ProblemClass`. They only pick the default schedule.
  Length length = Length::long_rows;
  Decode decode;
  bool few_queries = false;
  /// Stored names leave this out. So a tuning or a bundle serves short and long sequences alike, and a bundle has the
  /// schedule for long ones.
  bool short_sequences = false;
  /// This means what it does in `ProblemClass`.
  bool large_groups = false;
  /// The parts of the schedule that the user has chosen.
  Schedule schedule;

  auto operator<=>(const Problem&) const = default;
};

}  // namespace attnjit::attention
