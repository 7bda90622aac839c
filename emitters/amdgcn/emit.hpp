// IR to AMD's machine code. The work is done by a separate library that links LLVM, and is loaded on first use.
#pragma once

#include <string>
#include <vector>

#include "attnjit/generate.hpp"
#include "ir/program.hpp"

namespace attnjit::amdgcn {

enum class Form : std::uint8_t {
  /// LLVM IR as text, before it is optimised.
  llvm,
  isa,
  /// A code object of version 5, for the target in any of its modes.
  binary,
};

/// Throws DeviceError, saying how to get it, if the library is missing.
std::string emit(const ir::Program& program, Form form);

/// Names the release of LLVM. Throws as `emit` does.
std::string compiler_version();

/// What the library exports, under the name `back_end_symbol`. Nothing is thrown across it.
struct BackEnd {
  /// It shares the IR's types with us, so both must be of one release.
  const char* attnjit_version;
  const char* llvm_version;
  /// Returns false, with a message in `output`, if it fails.
  bool (*emit)(const ir::Program& program, Form form, std::string& output);
};

constexpr const char* back_end_symbol = "attnjit_amdgcn_back_end";

}  // namespace attnjit::amdgcn
