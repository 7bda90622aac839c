// Filling in what the caller left open of a schedule.
#pragma once

#include <string>
#include <vector>

#include "attention/problem/kernel_family.hpp"
#include "call/request.hpp"

namespace attnjit::detail {

struct Choice {
  const attention::KernelFamily* family = nullptr;
  attention::Tiling tiling;
  /// Why the family's default has the tiles that it has.
  std::string_view default_reason;
  std::vector<std::string> reasons;
};

/// Chooses a family and a tiling for a request. If what the caller did set can't be built, it throws a UsageError that
/// suggests a change that would work.
Choice choose(const Request& request, const ir::TargetInfo& target);

}  // namespace attnjit::detail
