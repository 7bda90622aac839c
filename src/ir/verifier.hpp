// The verifier checks that IR is well formed. A failure is a bug in whoever built it, and throws InternalError.
#pragma once

#include "ir/program.hpp"

namespace attnjit::ir {

/// Checks the number and the types of the results and the operands against the operation table.
bool has_right_signature(const Instruction& instruction);
void verify_signature(const Instruction& instruction);

/// Checks an instruction's signature and attributes, and that the target has its operation.
void verify(const Instruction& instruction, const TargetInfo& target);

/// Checks what no single instruction shows: that regions nest, that values are used only within their regions, and that
/// each kernel's threads and shared memory fit the target.
void verify(const Program& program);

}  // namespace attnjit::ir
