// A configuration reduced to what shapes its code: the key of the memory cache.
#pragma once

#include "attention/problem/problem.hpp"

namespace attnjit::detail {

struct Request : attention::Problem {
  /// Makes the request of merge or of append, which have no configuration. `tensors` has all those of the call.
  Request(attention::Job job, const TensorClasses& tensors);
  /// Throws UsageError if the configuration is not one that can be built.
  Request(const Config& config, Pass pass, const ProblemClass& problem);

  /// Returns whether the request is for forward or backward, which are the only jobs that have schedules.
  bool has_schedule() const {
    return variant.job == attention::Job::forward || variant.job == attention::Job::backward;
  }
  /// Parses the user's functions, and sets the variant's traits. It is separate from the constructor so that a call
  /// whose plan is in memory doesn't have to parse.
  void read_functions();

  auto operator<=>(const Request&) const = default;
};

/// Returns the type of o and of a bias for queries of this type, unless the caller chooses float32 for them.
inline DType natural_output(DType queries) { return is_fp8(queries) ? DType::bf16 : queries; }

float scale_of(const Config& config);
/// Throws UsageError if the functions are given too many tensors.
void check_indexed_count(std::size_t count);
/// Throws the UsageError for a `ProblemClass` that names a tensor which its pass does not take.
[[noreturn]] void refuse_unknown_tensor();

}  // namespace attnjit::detail
