// A configuration reduced to what shapes its code: the key of the memory cache.
#pragma once

#include "attention/variant.hpp"

namespace attnjit::plan {

struct Request {
  /// Throws UsageError if the configuration is not one that can be built.
  Request(const Config& config, Pass pass, const ProblemClass& problem);

  Pass pass;
  attention::Variant variant;
  Length length;
  Schedule schedule;

  auto operator<=>(const Request&) const = default;
};

float scale_of(const Config& config);

}  // namespace attnjit::plan
