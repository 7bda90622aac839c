// IR to PTX text.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace attnjit::ptx {

struct EmitOptions {
  /// Trap when a wait lasts for seconds, so that a kernel under development can't hang the GPU.
  bool watchdog = false;
};

/// One module with all of the program's kernels, in the oldest PTX version that suffices.
std::string emit(const ir::Program& program, const EmitOptions& options = {});

/// A tensor map parameter, as the driver encodes it.
constexpr int tensor_map_bytes = 128;
constexpr int tensor_map_alignment = 64;

}  // namespace attnjit::ptx
