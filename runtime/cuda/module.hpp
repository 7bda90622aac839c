// Compiling a program through the driver, and launching it.
#pragma once

#include <memory>

#include "runtime/cuda/context.hpp"
#include "runtime/device.hpp"

namespace attnjit::cuda {

/// Returns the program as a cubin, or as PTX if the driver's compiler can't be called.
std::string compile_for(const Gpu& gpu, const ir::Program& program);

std::unique_ptr<runtime::Module> load_module(const Gpu& gpu, const ir::Program& program, std::string binary);

}  // namespace attnjit::cuda
