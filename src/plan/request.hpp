// A configuration reduced to what shapes its code: the key of the memory cache.
#pragma once

#include "attention/variant.hpp"

namespace attnjit::plan {

struct Request {
  /// Throws UsageError if the configuration is not one that can be built.
  Request(const Config& config, Pass pass, const ProblemClass& problem);

  /// Parses the user's functions, and sets the variant's traits. A call that finds its plan in memory is spared this.
  void read_functions();

  Pass pass;
  attention::Variant variant;
  Length length;
  Schedule schedule;

  auto operator<=>(const Request&) const = default;
};

float scale_of(const Config& config);
void check_indexed_count(std::size_t count);

/// The variant's features as words, such as "causal=top-left softcap bias=f32".
std::string describe_features(const attention::Variant& variant);

}  // namespace attnjit::plan
