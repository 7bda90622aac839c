#include "support/log.hpp"

#include <cstdio>
#include <cstdlib>

#include <fmt/core.h>

namespace attnjit {
namespace {

// Each line is written in one call, so that the lines of several threads don't mix. A failure to write, as when
// standard error is closed, is ignored.
void print_line(std::string_view level, std::string_view message) {
  std::fputs(fmt::format("attnjit: {}{}\n", level, message).c_str(), stderr);
}

}  // namespace

std::optional<std::string> environment(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool environment_flag(const char* variable) { return environment(variable).value_or("0") != "0"; }

void log(std::string_view message) {
  static const bool enabled = environment_flag("ATTNJIT_LOG");
  if (enabled) print_line("", message);
}

void warn(std::string_view message) { print_line("warning: ", message); }

}  // namespace attnjit
