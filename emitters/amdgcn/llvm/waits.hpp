// From the IR's groups of copies to what AMD's hardware has: one counter of instructions, which finish in order.
#pragma once

#include <map>

#include "ir/program.hpp"

namespace attnjit::amdgcn {

/// For each `wait` of the kernel that may find something to wait for: how many copies it can leave running, however
/// control got there.
std::map<const ir::Instruction*, int> copies_left_by_waits(const ir::Kernel& kernel);

}  // namespace attnjit::amdgcn
