// The corpus: configurations that between them reach every target, pass, type, optional tensor, schedule and switch.
#pragma once

#include <string>
#include <vector>

#include "attnjit/target.hpp"
#include "call/request.hpp"

namespace attnjit::corpus {

struct Case {
  /// It is unique, and stays the same as other cases are added.
  std::string name;
  Target target;
  /// Unset for forward and backward.
  std::optional<attention::Job> job{};
  Pass pass = Pass::forward;
  Config config{};
  ProblemClass problem{};
  /// Whether an append rotates neighbouring columns.
  bool interleaved = false;

  /// Throws UsageError if the configuration is refused.
  detail::Request request() const;
};

/// Many are refused, which puts the messages into the corpus too.
std::vector<Case> all_cases();

}  // namespace attnjit::corpus
