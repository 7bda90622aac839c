// This emitter turns the IR into PTX text.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace attnjit::ptx {

struct EmitOptions {
  /// Whether to trap when a wait lasts for seconds, so that a kernel under development can't hang the GPU.
  bool watchdog = false;
};

/// Holds a version of PTX and the CUDA release that introduced it, each written as 10 · major + minor.
struct Version {
  int ptx = 0;
  int cuda = 0;
};

/// Returns the oldest version of PTX that has the program's target and all of its instructions.
Version version_for(const ir::Program& program);

/// Takes out of the target the features that a compiler of this CUDA release has no instructions for.
void forgo_after(int cuda, ir::TargetInfo& target);

/// Writes one PTX module that holds all of the program's kernels.
std::string emit(const ir::Program& program, const EmitOptions& options = {});

/// A parameter that is a tensor map has this size and alignment, once the driver has encoded it.
constexpr int tensor_map_bytes = 128;
constexpr int tensor_map_alignment = 64;

}  // namespace attnjit::ptx
