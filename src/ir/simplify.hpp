// This pass tidies a finished program.
#pragma once

#include "ir/program.hpp"

namespace attnjit::ir {

/// Drops unused instructions, registers and parameters, and the copies to and from variables that change nothing.
void simplify(Program& program);

}  // namespace attnjit::ir
