#include "stored/stored.hpp"

#include "support/log.hpp"
#include "support/system.hpp"

namespace attnjit::detail {

namespace fs = std::filesystem;

namespace {

// Limits a document's depth and the size of its objects before it is parsed. Deep nesting could overflow the stack, and
// an object that keeps its fields in order takes time with the square of their number. The parser's own callback isn't
// used for this, since it takes time with the square of a list's length.
void check_outline(std::string_view text) {
  constexpr std::size_t max_depth = 16;
  constexpr int max_fields = 256;
  std::vector<int> fields;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') quoted = !quoted;
    if (quoted && letter == '\\') ++at;
    if (quoted) continue;
    if (letter == '{' || letter == '[') fields.push_back(0);
    if (fields.empty()) continue;
    if (fields.size() > max_depth) refuse("it is nested more than {} deep", +max_depth);
    if (letter == ':' && ++fields.back() > max_fields) refuse("it has an object of more than {} fields", +max_fields);
    if (letter == '}' || letter == ']') fields.pop_back();
  }
}

}  // namespace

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
  check_outline(text);
  Json document = Json::parse(text);
  if (!document.is_object() || document.value("format", "") != name) refuse("it is not an {}", name);
  const Json& found = document.at("version");
  if (!found.is_number_unsigned() || found < 1) refuse("its version is {}, not a positive whole number", found.dump());
  if (found > version)
    refuse("it is of version {}, and this attnjit reads up to {}; upgrade attnjit", found.dump(), version);
  return document;
}

Json StoredFormat::load(const fs::path& path, const char* list) const {
  std::error_code error;
  if (fs::exists(path, error)) return parse(read(path));
  Json document = new_document();
  document[list] = Json::array();
  return document;
}

void StoredFormat::update(const fs::path& path, const char* list, const std::function<void(Json&)>& change) const {
  std::error_code ignored;
  const fs::path folder = fs::absolute(path, ignored).parent_path();
  fs::create_directories(folder, ignored);
  const FolderLock lock(folder);
  store(path, reading(path, [&] {
          Json document = load(path, list);
          change(document);
          std::string text = document.dump(2) + '\n';
          if (text.size() > max_bytes) refuse("it is full; an {} can have {} bytes", name, max_bytes);
          return text;
        }));
}

std::optional<fs::path> configuration_file(const char* variable, const char* name) {
  if (const auto chosen = environment(variable)) return *chosen;
  const auto folder = user_folder("XDG_CONFIG_HOME", ".config");
  return folder ? std::optional(*folder / name) : std::nullopt;
}

void store(const fs::path& path, std::string_view contents) try {
  const fs::file_status status = fs::status(path);
  if (!fs::exists(status)) return replace_file(path, contents, Audience::anyone);
  if (!fs::is_regular_file(status)) refuse("can't write {}: it is not a plain file", path.string());
  replace_file(fs::canonical(path), contents, Audience::anyone);
} catch (const std::system_error& error) {
  refuse("can't write {}: {}", path.string(), error.code().message());
}

}  // namespace attnjit::detail
