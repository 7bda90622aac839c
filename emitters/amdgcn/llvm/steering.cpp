#include "emitters/amdgcn/llvm/steering.hpp"

#include <algorithm>
#include <vector>

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsAMDGPU.h>

namespace attnjit::amdgcn {

void keep_quotients_scalar(llvm::Function& function, const llvm::UniformityInfo& uniformity) {
  std::vector<llvm::Instruction*> quotients;
  for (llvm::Instruction& each : llvm::instructions(function)) {
    if (each.isIntDivRem() && !llvm::isa<llvm::Constant>(each.getOperand(1)) && uniformity.isUniform(&each))
      quotients.push_back(&each);
  }
  for (llvm::Instruction* quotient : quotients) {
    llvm::IRBuilder<> builder(quotient->getNextNode());
    llvm::Value* scalar = builder.CreateIntrinsic(llvm::Intrinsic::amdgcn_readfirstlane, quotient->getType(), quotient);
    quotient->replaceUsesWithIf(scalar, [&](const llvm::Use& use) { return use.getUser() != scalar; });
  }
}

void pin_products(llvm::Module& module) {
  for (llvm::Function& intrinsic : module) {
    if (!intrinsic.getName().starts_with("llvm.amdgcn.wmma")) continue;
    auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), intrinsic.getReturnType(), false);
    for (llvm::User* product : intrinsic.users()) {
      if (std::ranges::any_of(product->users(), [](const llvm::User* user) { return llvm::isa<llvm::CallInst>(user); }))
        continue;
      llvm::IRBuilder<> builder(llvm::cast<llvm::Instruction>(product)->getNextNode());
      builder.CreateCall(llvm::InlineAsm::get(type, "", "v", /*hasSideEffects=*/true), product);
    }
  }
}

}  // namespace attnjit::amdgcn
