// The simulator is a device that runs the IR on the CPU, and reports the faults that a GPU would let pass in silence.
#pragma once

#include <memory>

#include "runtime/device.hpp"

namespace attnjit::sim {

/// The default has so few multiprocessors that even small problems give a persistent block several tiles.
constexpr int default_multiprocessors = 4;
constexpr int max_multiprocessors = 256;

std::unique_ptr<runtime::Device> open_device(Target target, int multiprocessors = default_multiprocessors);

}  // namespace attnjit::sim
