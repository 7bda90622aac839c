// The schedules that the tuner tries next.
#pragma once

#include <vector>

#include "call/request.hpp"
#include "ir/target.hpp"

namespace attnjit::detail {

/// Those that can be built and are one change away from `centre`, with whatever else that change forces. Every field is
/// set, and as the request's schedule has it if it does. Some may be the same.
std::vector<Schedule> neighbours(const Request& request, const ir::TargetInfo& target, const Schedule& centre);

}  // namespace attnjit::detail
