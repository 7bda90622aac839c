// Printing two like operations on floats as one instruction on pairs, which rounds each half as they would.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/program.hpp"

namespace attnjit::ptx {

/// Declares the registers that `pair_text` uses.
constexpr std::string_view pair_registers = ".reg .b64 %floats<4>;";

/// Moves each operation that can be paired up to a partner, if there is one just before it.
std::vector<ir::Instruction> with_pairs_together(std::vector<ir::Instruction> body);

bool are_pair(const ir::Instruction& first, const ir::Instruction& second);
std::string pair_text(const ir::Instruction& first, const ir::Instruction& second);

}  // namespace attnjit::ptx
