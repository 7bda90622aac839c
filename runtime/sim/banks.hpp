// This model counts the cycles that a warp's access to shared memory costs in its banks.
#pragma once

#include "runtime/sim/execution.hpp"

namespace attnjit::sim {

/// Adds the instruction to `counts` if it is a load or a store whose lanes give their own addresses. TMA and wgmma have
/// no conflicts.
void count_bank_cycles(const Execution& execution, BankCycles& counts);

}  // namespace attnjit::sim
