// The PTX for each operation of the IR that isn't control flow.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace attnjit::ptx {

/// The one array that holds all of a kernel's shared buffers.
constexpr std::string_view shared_array = "shared_memory";

std::string operand_text(const ir::Operand& operand);
std::string address_text(const ir::Instruction& instruction);

/// What a kernel must start with if any of its instructions has `evict_first`.
std::string_view eviction_setup();

/// The suffix of a register or parameter of this type.
std::string_view storage_type(ir::Type type);

/// One line of PTX, or a few.
std::string instruction_text(const ir::Instruction& instruction, const ir::Kernel& kernel);

}  // namespace attnjit::ptx
