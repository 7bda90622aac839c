// The library's own use of the tuning file.
#pragma once

#include "attnjit/target.hpp"
#include "call/request.hpp"
#include "ir/target.hpp"

namespace attnjit::detail {

/// Returns the request with the tuning file's schedule for it. The request comes back unchanged if it sets any of its
/// own schedule, or if the file has none that can be built.
Request tuned(const Request& request, const ir::TargetInfo& target, std::string_view model);

/// Throws UsageError unless the tuning file has entries for this model of GPU. The message lists the models that it
/// has.
void check_has_tunings(std::string_view model);

}  // namespace attnjit::detail
