// The LLVM IR for each operation that isn't control flow.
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
  /// The LDS global of each shared buffer.
  Values buffers;
  /// See `copies_left_by_waits`.
  std::map<const ir::Instruction*, int> waits;
  /// A list of one alias scope, which loads to LDS are in and all other accesses to LDS are not. LLVM would otherwise
  /// wait for every prefetch before any read of the same buffer.
  llvm::MDNode* prefetches;
};

llvm::Type* type_of(llvm::IRBuilder<>& builder, ir::Type type);

/// Returns the results.
Values lower_instruction(const InstructionContext& context, const ir::Instruction& instruction, const Values& operands);

}  // namespace attnjit::amdgcn
