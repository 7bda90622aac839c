// The IR waits for groups of copies, but AMD's hardware has only one counter of instructions, which finish in order.
// This pass translates the first into the second.
#pragma once

#include <map>

#include "ir/program.hpp"

namespace attnjit::amdgcn {

/// Finds how many copies each `wait` of the kernel can leave running, whichever path led to it. A wait that never has
/// anything to wait for is left out.
std::map<const ir::Instruction*, int> copies_left_by_waits(const ir::Kernel& kernel);

}  // namespace attnjit::amdgcn
