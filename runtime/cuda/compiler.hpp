// Compiling PTX with the driver's own compiler.
//
// The driver API offers no good way to get a binary back. cuLink does return one, but compiles for separate linking,
// which drops setmaxnreg and leaves the specialised kernels spilling at half their speed. So we call the compiler
// library that ships with the driver, through NVIDIA's PTX compiler API.
#pragma once

#include <string>

namespace attnjit::cuda {

/// Whether the driver's compiler library can be called. If not, the driver still takes PTX, and compiles it at each
/// load or finds it in its own cache.
bool can_compile();

/// A cubin for a GPU such as "sm_90a".
std::string compile(const std::string& ptx, const std::string& gpu_name);

}  // namespace attnjit::cuda
