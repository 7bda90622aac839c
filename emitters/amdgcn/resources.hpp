// The resources that a kernel uses are read from the assembly that LLVM prints.
#pragma once

#include <string>
#include <vector>

#include "attnjit/generate.hpp"

namespace attnjit::amdgcn {

std::vector<KernelResources> parse_resources(const std::string& isa);

}  // namespace attnjit::amdgcn
