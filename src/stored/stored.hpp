// What the files that users keep have in common: JSON that names its format and version.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace attnjit::detail {

using Json = nlohmann::ordered_json;

/// Every release reads all versions up to its own.
struct StoredFormat {
  const char* name;
  int version;
  std::uintmax_t max_bytes;

  Json new_document() const { return {{"format", name}, {"version", version}}; }
  /// These two throw UsageError, for `reading` to complete.
  std::string read(const std::filesystem::path& path) const;
  Json parse(std::string_view text) const;
};

/// Returns what `work` does, and turns what it throws into a UsageError that names the file.
template <class Work>
auto reading(const std::filesystem::path& path, Work work) try {
  return work();
} catch (const Json::exception& error) {
  refuse("{} is damaged: {}", path.string(), error.what());
} catch (const UsageError& error) {
  refuse("{}: {}", path.string(), error.what());
}

/// All or nothing. It follows links, and throws UsageError.
void store(const std::filesystem::path& path, std::string_view contents);

}  // namespace attnjit::detail
