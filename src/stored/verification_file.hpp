// What the record of `attnjit verify` means for a GPU's defaults.
#pragma once

#include <string_view>

#include "ir/target.hpp"

namespace attnjit::detail {

/// Returns the target with those schedules withheld that have not passed on this model of GPU, or were slower there. If
/// a schedule has yet to pass, it says so on standard error.
ir::TargetInfo as_verified(ir::TargetInfo target, std::string_view model);

}  // namespace attnjit::detail
