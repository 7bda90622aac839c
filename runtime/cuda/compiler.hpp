// Compiling PTX with the driver's own compiler.
//
// The driver API offers no good way to get a binary back. cuLink does return one, but it compiles for separate linking,
// which drops setmaxnreg and makes the specialised kernels spill. So attnjit calls the compiler library that ships with
// the driver, through NVIDIA's PTX compiler API.
#pragma once

#include <optional>
#include <string>

namespace attnjit::cuda {

/// Returns text that tells this compiler library from any other, since it need not be of the driver's own release.
/// Returns nothing if there is no library that can be called. The driver then still takes PTX, and either compiles it
/// at each load or finds it in its own cache.
std::optional<std::string> compiler_identity();

/// Returns the newest version of CUDA that both the driver and its compiler support, as 10 · major + minor.
int newest_cuda();

/// Compiles PTX to a cubin for an architecture such as "sm_90a".
std::string compile(const std::string& ptx, const std::string& gpu_name);

}  // namespace attnjit::cuda
