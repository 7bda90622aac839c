// This pass translates attnjit's IR into LLVM's.
#pragma once

#include <llvm/IR/Module.h>

#include "ir/program.hpp"

namespace attnjit::amdgcn {

/// Adds the program's kernels to the module.
void lower(const ir::Program& program, llvm::Module& module);

}  // namespace attnjit::amdgcn
