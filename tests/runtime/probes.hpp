// Probes are kernels that show what each operation with a non-obvious layout does. They bypass the tile layer, so that
// a misreading of the hardware can't hide by being the same in that layer and in the simulator.
#pragma once

#include <map>
#include <string>

#include "harness/rig.hpp"

namespace attnjit::test {

/// Returns every probe, keyed by the name of its recording.
std::map<std::string, TestKernel> probes();

}  // namespace attnjit::test
