// Compiled binaries on disk, under a hash of all that went into them.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace attnjit::runtime {

struct CompileJob {
  std::string_view source;
  /// Names the compiler, its version and the machine that it compiles for.
  std::string_view compiler;
  /// A one-line description of the program, which `list_cache` and the log show.
  std::string_view description;
};

/// Returns the job's cached binary if there is an intact one. Otherwise it calls `compile`, and stores and returns the
/// result. If the disk fails, it warns once and still returns the binary.
std::string cached_compile(const CompileJob& job, const std::function<std::string()>& compile);

}  // namespace attnjit::runtime
