// Checks that IR is well formed. A failure is a bug in whoever built it, and throws InternalError.
#pragma once

#include "ir/program.hpp"

namespace attnjit::ir {

/// The number and types of results and operands, against the operation table.
bool has_right_signature(const Instruction& instruction);
void verify_signature(const Instruction& instruction);

/// The signature, the attributes, and that the target has the operation.
void verify(const Instruction& instruction, const TargetInfo& target);

/// What no single instruction shows: regions nest, values are used within their regions, and the kernels fit.
void verify(const Program& program);

}  // namespace attnjit::ir
