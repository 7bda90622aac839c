// Filling in what the caller left open of a schedule.
#pragma once

#include <string>
#include <vector>

#include "schedule/kernel_family.hpp"

namespace attnjit::detail {

struct Choice {
  const KernelFamily* family = nullptr;
  Tiling tiling;
  std::vector<std::string> reasons;
};

/// Throws UsageError, with a change that would work, if what the caller did set can't be built.
Choice choose(const Request& request, const ir::TargetInfo& target);

}  // namespace attnjit::detail
