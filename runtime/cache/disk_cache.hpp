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
  /// One line, for `list_cache` and the log.
  std::string_view description;
};

/// The cached binary if it is intact; else what `compile` returns, which is then stored. A failing disk costs one
/// warning, never the result.
std::string cached_compile(const CompileJob& job, const std::function<std::string()>& compile);

}  // namespace attnjit::runtime
