// Messages on standard error, and the environment variables that steer the library.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace attnjit {

/// Returns an environment variable's value, or nothing if it is unset or empty.
std::optional<std::string> environment(const char* variable);

/// Returns whether an environment variable is set to anything but "0".
bool environment_flag(const char* variable);

/// Prints a line on standard error, if ATTNJIT_LOG is set.
void log(std::string_view message);

/// Prints a warning on standard error, whether or not ATTNJIT_LOG is set.
void warn(std::string_view message);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }
  double milliseconds() const { return 1e3 * seconds(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace attnjit
