// These functions run ptxas and nvdisasm, to show what becomes of PTX. They need no GPU, and running a kernel needs
// neither tool.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/generate.hpp"
#include "ir/target.hpp"

namespace attnjit::ptx {

/// Looks for a tool on PATH, in $CUDA_HOME/bin and in /usr/local/cuda/bin.
std::optional<std::filesystem::path> find_tool(std::string_view tool);

struct Assembly {
  std::string cubin;
  std::vector<KernelResources> kernels;
};

/// Runs ptxas on the text, and returns the cubin with the resources that each kernel uses.
Assembly assemble(std::string_view text, const ir::TargetInfo& target);

/// Runs nvdisasm on a cubin, and returns its listing.
std::string disassemble(std::string_view cubin);

/// Reads what `ptxas -v` printed.
std::vector<KernelResources> parse_report(const std::string& report);

}  // namespace attnjit::ptx
