// NVIDIA's offline tools, for looking at what becomes of PTX. Running a kernel needs neither.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/generate.hpp"
#include "ir/target.hpp"

namespace attnjit::ptx {

/// Looks on PATH, in $CUDA_HOME/bin and in /usr/local/cuda/bin.
std::optional<std::filesystem::path> find_tool(std::string_view tool);

struct Assembly {
  std::string cubin;
  std::vector<KernelResources> kernels;
};

/// Runs ptxas.
Assembly assemble(std::string_view text, const ir::TargetInfo& target);

/// Runs nvdisasm.
std::string disassemble(std::string_view cubin);

/// Reads what `ptxas -v` printed.
std::vector<KernelResources> parse_report(const std::string& report);

}  // namespace attnjit::ptx
