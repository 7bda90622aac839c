// What the files that users keep have in common: JSON that names its format and version.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "support/error.hpp"

namespace attnjit::detail {

using Json = nlohmann::ordered_json;

/// One format of stored file. Every release reads all versions of it up to its own `version`.
struct StoredFormat {
  const char* name;
  int version;
  std::uintmax_t max_bytes;

  Json new_document() const { return {{"format", name}, {"version", version}}; }
  /// These two throw a UsageError that doesn't name the file, so call them within `reading`, which adds its name.
  std::string read(const std::filesystem::path& path) const;
  Json parse(std::string_view text) const;
  /// Reads a file that is one `list` of entries. A file that doesn't exist has none. Call it within `reading` too.
  Json load(const std::filesystem::path& path, const char* list) const;
  /// Changes such a file, while no other process can. If `change` throws, the file stays as it was.
  void update(const std::filesystem::path& path, const char* list, const std::function<void(Json&)>& change) const;
};

/// Calls `work` and returns its result. A UsageError or a JSON error from it becomes a UsageError that names the file.
template <class Work>
auto reading(const std::filesystem::path& path, Work work) try {
  return work();
} catch (const Json::exception& error) {
  refuse("{} is damaged: {}", path.string(), error.what());
} catch (const UsageError& error) {
  refuse("{}: {}", path.string(), error.what());
}

/// Returns the path in an environment variable, or else that of a file in the user's folder for configuration.
std::optional<std::filesystem::path> configuration_file(const char* variable, const char* name);

/// Writes a file whole or not at all, following symbolic links. Throws UsageError if it can't.
void store(const std::filesystem::path& path, std::string_view contents);

}  // namespace attnjit::detail
