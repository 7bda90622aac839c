// The library's own use of the tuning file.
#pragma once

#include "attnjit/target.hpp"
#include "call/request.hpp"
#include "ir/target.hpp"

namespace attnjit::detail {

/// The request with the file's schedule, if it sets none of its own and the file has one that can be built.
Request tuned(const Request& request, const ir::TargetInfo& target, std::string_view model);

/// Throws UsageError, which lists the models that the file has, unless this is one.
void check_has_tunings(std::string_view model);

}  // namespace attnjit::detail
