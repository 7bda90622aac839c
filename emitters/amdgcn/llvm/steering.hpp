// These changes to optimised code steer LLVM's code generator. Its optimiser would undo them.
#pragma once

#include <llvm/Analysis/UniformityAnalysis.h>
#include <llvm/IR/Module.h>

namespace attnjit::amdgcn {

/// Moves each quotient that all lanes share to a scalar register. Only the vector unit can divide, and LLVM may leave
/// all that follows from a quotient there too, such as the addresses of a tile's rows.
void keep_quotients_scalar(llvm::Function& function, const llvm::UniformityInfo& uniformity);

/// Gives the last WMMA of each sum a use where it stands. LLVM would otherwise sink the WMMAs
/// past branches, to where the sum is needed, and spill their operands meanwhile.
void pin_products(llvm::Module& module);

}  // namespace attnjit::amdgcn
