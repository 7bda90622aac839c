// A configuration reduced to what shapes its code: the key of the memory cache.
#pragma once

#include "attention/problem/variant.hpp"

namespace attnjit::detail {

enum class Job : std::uint8_t { attention, block_mask, merge, append };

struct Request {
  /// For a job that needs no configuration. Its variant's tensors are yet to be filled in.
  explicit Request(Job job) : job(job) {}
  /// Throws UsageError if the configuration is not one that can be built.
  Request(const Config& config, Pass pass, const ProblemClass& problem);

  /// Parses the user's functions, and sets the variant's traits. A call that finds its plan in memory is spared this.
  void read_functions();

  Job job = Job::attention;
  Pass pass = Pass::forward;
  attention::Variant variant;
  Length length = Length::long_rows;
  Decode decode;
  /// Stored names leave it out. So a tuning or a bundle serves both kinds, and a bundle has the schedule for the
  /// longer.
  bool short_sequences = false;
  Schedule schedule;

  auto operator<=>(const Request&) const = default;
};

/// That of o and of a bias, unless they are float32.
inline DType natural_output(DType queries) { return is_fp8(queries) ? DType::bf16 : queries; }

float scale_of(const Config& config);
void check_indexed_count(std::size_t count);

/// Tells a request from all others that differ in more than their schedule. Users' files hold these names, so they can
/// never change, nor can `describe_features`; a new feature adds a word only when it is on.
std::string stored_name(const Request& request);

/// The variant's features as words, such as "causal=top-left softcap bias=f32".
std::string describe_features(const attention::Variant& variant);

}  // namespace attnjit::detail
