// Compiling a program through the driver, and launching it.
#pragma once

#include <memory>

#include "runtime/cuda/context.hpp"
#include "runtime/device.hpp"

namespace attnjit::cuda {

std::unique_ptr<runtime::Module> load_module(const Gpu& gpu, const ir::Program& program);

}  // namespace attnjit::cuda
