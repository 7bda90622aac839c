// Drawing which tiles of the score matrix a mask shows and hides.
#pragma once

#include "cli/flags.hpp"

namespace attnjit::cli {

/// Draws the first head of the first sequence that isn't empty, with one character for each of the schedule's tiles. It
/// prints nothing if there is no mask.
void draw_mask(const Problem& problem, const Schedule& schedule);

}  // namespace attnjit::cli
