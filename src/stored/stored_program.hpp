// All that launching a program needs, as JSON: its recipe, and its kernels without their bodies.
//
// An operand is a type's letter and a register's number, "l7", or a constant, "i=128". A step is the register that it
// defines, then an operation and its operands, or "input" and a name. Bundles hold the names of these operations and
// inputs, so each keeps its meaning for good.
#pragma once

#include "ir/program.hpp"
#include "stored/stored.hpp"

namespace attnjit::detail {

Json store_program(const ir::Program& program);

/// It has no target. Throws UsageError or a JSON exception unless the recipe is safe to evaluate.
ir::Program restore_program(const Json& stored);

}  // namespace attnjit::detail
