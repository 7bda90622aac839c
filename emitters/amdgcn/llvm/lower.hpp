// This pass translates attnjit's IR into LLVM's.
#pragma once

#include <llvm/IR/Module.h>

#include "ir/program.hpp"

namespace attnjit::amdgcn {

/// Adds the program's kernels to the module.
void lower(const ir::Program& program, llvm::Module& module);

/// Gives the last WMMA of each sum a use where it stands, in an optimised module. LLVM would otherwise sink the WMMAs
/// past branches, to where the sum is needed, and spill their operands meanwhile.
void pin_products(llvm::Module& module);

}  // namespace attnjit::amdgcn
