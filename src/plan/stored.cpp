#include "plan/stored.hpp"

#include "support/system.hpp"

namespace attnjit::plan {

namespace fs = std::filesystem;

std::string StoredFormat::read(const fs::path& path) const {
  std::error_code error;
  const std::uintmax_t bytes = fs::file_size(path, error);
  if (error) refuse("{}", error.message());
  if (bytes > max_bytes) refuse("it has {} bytes, and an {} can have {}", bytes, name, max_bytes);
  std::optional<std::string> contents = read_file(path);
  if (!contents) refuse("it can't be read");
  return std::move(*contents);
}

Json StoredFormat::parse(std::string_view text) const {
  constexpr int max_depth = 16;
  Json document = Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > max_depth) refuse("it is nested more than {} deep", +max_depth);
    return true;
  });
  if (!document.is_object() || document.value("format", "") != name) refuse("it is not an {}", name);
  const Json& found = document.at("version");
  if (!found.is_number_unsigned() || found < 1) refuse("its version is {}, not a positive whole number", found.dump());
  if (found > version)
    refuse("it is of version {}, and this attnjit reads up to {}; upgrade attnjit", found.dump(), version);
  return document;
}

void store(const fs::path& path, std::string_view contents) try {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return replace_file(path, contents, Audience::anyone);
  if (!fs::is_regular_file(status)) refuse("can't write {}: it is not a plain file", path.string());
  replace_file(fs::canonical(path), contents, Audience::anyone);
} catch (const std::system_error& error) {
  refuse("can't write {}: {}", path.string(), error.code().message());
}

}  // namespace attnjit::plan
