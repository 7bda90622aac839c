// All that launching a program needs, as JSON: its recipe, and its kernels without their bodies.
//
// An operand is stored as its type's letter followed by a register's number, as in "l7", or by a constant, as in
// "i=128". A step of the recipe lists the register that it defines, and then either an operation and its operands, or
// "input" and a name. Users' bundles hold the names of these operations and inputs, so their meanings must never
// change.
#pragma once

#include "ir/program.hpp"
#include "stored/stored.hpp"

namespace attnjit::detail {

Json store_program(const ir::Program& program);

/// Reads a stored program, whose `target` is left null. Throws UsageError or a JSON exception unless the recipe is safe
/// to evaluate.
ir::Program restore_program(const Json& stored);

}  // namespace attnjit::detail
