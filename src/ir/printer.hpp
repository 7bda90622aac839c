// These functions print the IR as text for people to read. Nothing parses it.
#pragma once

#include <string>

#include "ir/program.hpp"

namespace attnjit::ir {

std::string print(const Instruction& instruction);
std::string print(const Program& program);

}  // namespace attnjit::ir
