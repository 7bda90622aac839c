// These functions build the LLVM IR for each operation that isn't control flow.
#pragma once

#include <map>
#include <vector>

#include <llvm/IR/IRBuilder.h>

#include "ir/program.hpp"

namespace attnjit::amdgcn {

using Values = std::vector<llvm::Value*>;

struct InstructionContext {
  llvm::IRBuilder<>& builder;
  const ir::Kernel& kernel;
  const ir::TargetInfo& target;
  /// Each shared buffer is a global variable in LDS.
  Values buffers;
  /// This says how many copies each wait can leave running, as `copies_left_by_waits` found.
  std::map<const ir::Instruction*, int> waits;
  /// This list holds one alias scope, which contains the loads to LDS and no other access to LDS. Without it, LLVM
  /// would wait for every prefetch before any read of the same buffer.
  llvm::MDNode* prefetches;
};

llvm::Type* type_of(llvm::IRBuilder<>& builder, ir::Type type);

/// Builds the LLVM IR for one instruction, and returns the values of its results.
Values lower_instruction(const InstructionContext& context, const ir::Instruction& instruction, const Values& operands);

}  // namespace attnjit::amdgcn
