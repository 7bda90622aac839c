// Kernels that show what each operation with a non-obvious layout does. They bypass the tile layer, so that a
// misreading of the hardware can't hide by being the same on both sides.
#pragma once

#include <map>
#include <string>

#include "harness/rig.hpp"

namespace attnjit::test {

/// By the name of their recording.
std::map<std::string, TestKernel> probes();

}  // namespace attnjit::test
