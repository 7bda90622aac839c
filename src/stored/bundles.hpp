// The bundles that the process has loaded, and whether it may compile what they lack.
#pragma once

#include <memory>

#include "attnjit/target.hpp"
#include "call/request.hpp"
#include "stored/bundle_file.hpp"

namespace attnjit::detail {

/// Returns the plan for this request and target from the loaded bundles, or null if none has it.
std::shared_ptr<const BundledPlan> find_bundled(const Request& request, Target target);

bool may_compile();
/// Throws UsageError, which names the request, unless compiling is allowed.
void check_may_compile(const Request& request, Target target);

}  // namespace attnjit::detail
