// These functions write the PTX for each operation of the IR that isn't control flow.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace attnjit::ptx {

/// This is the name of the one array that holds all of a kernel's shared buffers.
constexpr std::string_view shared_array = "shared_memory";

std::string operand_text(const ir::Operand& operand);
std::string address_text(const ir::Instruction& instruction);

/// Returns the lines that a kernel must start with if any of its instructions has `evict_first`.
std::string_view eviction_setup();

/// Returns the PTX type, such as "b32", with which a register or a parameter of this type is declared.
std::string_view storage_type(ir::Type type);

/// Returns the PTX for one instruction, which may take several lines.
std::string instruction_text(const ir::Instruction& instruction, const ir::Kernel& kernel,
                             const ir::TargetInfo& target);

}  // namespace attnjit::ptx
