// The simulator as a device: it runs the IR on the CPU, and reports what a GPU would let pass in silence.
#pragma once

#include <memory>

#include "runtime/device.hpp"

namespace attnjit::sim {

/// Few enough that small problems give a persistent block several tiles.
constexpr int default_multiprocessors = 4;
constexpr int max_multiprocessors = 256;

std::unique_ptr<runtime::Device> open_device(Target target, int multiprocessors = default_multiprocessors);

}  // namespace attnjit::sim
