// A picture of a mask's blocks.
#pragma once

#include "cli/flags.hpp"

namespace attnjit::cli {

/// For the first head of the first sequence, in the schedule's tiles. Prints nothing if there is no mask.
void draw_mask(const Problem& problem, const Schedule& schedule);

}  // namespace attnjit::cli
