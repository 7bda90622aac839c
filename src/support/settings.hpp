// Numbers that environment variables set.
#pragma once

#include <charconv>
#include <cstdint>

#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit {

/// Reads an environment variable as a whole number of `units`, or returns `otherwise` if it is unset. Throws UsageError
/// if it is set to anything else.
inline std::uint32_t environment_count(const char* variable, std::string_view units, std::uint32_t otherwise) {
  const std::optional<std::string> text = environment(variable);
  if (!text) return otherwise;
  std::uint32_t count = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), count);
  if (error != std::errc() || end != text->data() + text->size())
    refuse("{} is '{}'; it must be a whole number of {}", variable, *text, units);
  return count;
}

}  // namespace attnjit
