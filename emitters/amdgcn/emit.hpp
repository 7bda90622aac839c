// This emitter turns the IR into AMD's machine code. The work is done by a separate library that links LLVM, and is
// loaded on first use.
#pragma once

#include <string>
#include <vector>

#include "attnjit/generate.hpp"
#include "ir/program.hpp"

namespace attnjit::amdgcn {

enum class Form : std::uint8_t {
  /// This form is LLVM IR as text, before it is optimised.
  llvm,
  isa,
  /// This form is a code object of version 5, which runs on the target in any of its modes.
  binary,
};

/// Translates a program. If the library that links LLVM is missing, it throws a DeviceError that says how to get it.
std::string emit(const ir::Program& program, Form form);

/// Names the release of LLVM. It throws DeviceError if the library that links LLVM is missing.
std::string compiler_version();

/// The library that links LLVM exports this structure under the name `back_end_symbol`. No exception crosses it.
struct BackEnd {
  /// The library shares the IR's types with its caller, so both must come from one release of attnjit.
  const char* attnjit_version;
  const char* llvm_version;
  /// Translates a program into `output`. If that fails, it returns false and leaves a message there.
  bool (*emit)(const ir::Program& program, Form form, std::string& output);
};

constexpr const char* back_end_symbol = "attnjit_amdgcn_back_end";

}  // namespace attnjit::amdgcn
