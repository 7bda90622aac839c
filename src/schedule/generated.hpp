// From a request to a program.
#pragma once

#include <string>
#include <vector>

#include "call/request.hpp"
#include "ir/program.hpp"

namespace attnjit::detail {

struct Generated {
  /// Chooses a schedule for the request, and builds its program. The program points to `target`, which must outlive it.
  Generated(Request request, const ir::TargetInfo& target);
  Generated(Request request, Target target) : Generated(std::move(request), ir::describe(target)) {}

  ir::Program program;
  Schedule schedule;
  std::vector<std::string> reasons;
  /// The reason in the row of the family's defaults that applied. It is empty for a job that has no schedule.
  std::string_view default_reason;
};

}  // namespace attnjit::detail
