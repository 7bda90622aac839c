// Messages on standard error, and the environment variables that steer the library.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace attnjit {

/// An empty variable counts as unset.
std::optional<std::string> environment(const char* variable);

/// Whether the variable is set to anything but "0".
bool environment_flag(const char* variable);

/// Printed if ATTNJIT_LOG is set.
void log(std::string_view message);

/// Always printed.
void warn(std::string_view message);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }
  double milliseconds() const { return 1e3 * seconds(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace attnjit
