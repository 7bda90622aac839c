// A vendor's tools for turning a program into machine code, with no driver and no GPU.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "attnjit/generate.hpp"
#include "ir/program.hpp"

namespace attnjit::detail {

struct Backend {
  ir::Vendor vendor;
  /// The name of the language that `text` is written in.
  std::string_view language;
  /// Emits what the vendor's compiler reads.
  std::string (*text)(const ir::Program&);
  /// Compiles the program into a file that the vendor's driver can load.
  std::string (*binary)(const ir::Program&);
  /// Compiles the program, and returns its machine instructions as text.
  std::string (*isa)(const ir::Program&);
  /// Compiles the program, and reports each kernel's registers and spills.
  std::vector<KernelResources> (*resources)(const ir::Program&);
};

/// Returns the back end for the program's target.
const Backend& backend_of(const ir::Program& program);

}  // namespace attnjit::detail
