#include "runtime/cache/disk_cache.hpp"

#include <algorithm>
#include <atomic>
#include <system_error>

#include "attnjit/cache.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"
#include "support/system.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view extension = ".kernel";

// An entry is a line with a checksum, a line with the description, and the binary. The checksum covers the key too,
// so a file that is copied over another is no match.
struct Entry {
  std::string description;
  std::string binary;
};

std::string checksum(const fs::path& path, std::string_view body) { return hash(path.stem().string().append(body)); }

std::optional<Entry> read_entry(const fs::path& path) {
  const std::string contents = read_file(path).value_or("");
  if (contents.size() <= hash_digits) return std::nullopt;
  const std::string_view body = std::string_view(contents).substr(hash_digits + 1);
  if (!contents.starts_with(checksum(path, body) + '\n')) return std::nullopt;
  const std::size_t line_end = body.find('\n');
  return Entry{std::string(body.substr(0, line_end)), std::string(body.substr(line_end + 1))};
}

void write_entry(const fs::path& path, std::string_view description, std::string_view binary) {
  if (fs::create_directories(path.parent_path())) fs::permissions(path.parent_path(), fs::perms::owner_all);
  const std::string body = fmt::format("{}\n{}", description, binary);
  replace_file(path, checksum(path, body) + '\n' + body);
}

void warn_once(std::string_view cause) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  warn(fmt::format("compiled kernels won't outlast this process ({}); set ATTNJIT_CACHE_DIR to a writable folder",
                   cause));
}

// Entries, and the temporary files that killed writers left.
std::vector<fs::path> cache_files() {
  const auto directory = cache_directory();
  if (!directory) return {};
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(*directory, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.find_first_not_of("0123456789abcdef") == hash_digits && name.find(extension) == hash_digits) {
      files.push_back(file->path());
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error(fmt::format("can't read the cache at {}: {}", directory->string(), error.message()));
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

std::optional<fs::path> cache_directory() {
  if (const auto chosen = environment("ATTNJIT_CACHE_DIR")) return *chosen;
  return user_folder("XDG_CACHE_HOME", ".cache");
}

std::vector<CacheEntry> list_cache() {
  std::vector<CacheEntry> entries;
  for (const fs::path& path : cache_files()) {
    if (path.extension() != extension) continue;
    const Entry entry = read_entry(path).value_or(Entry{});
    entries.push_back({.key = path.stem(), .description = entry.description, .bytes = entry.binary.size()});
  }
  return entries;
}

std::size_t clear_cache() {
  std::size_t removed = 0;
  for (const fs::path& path : cache_files()) {
    std::error_code error;
    if (fs::remove(path, error) && path.extension() == extension) ++removed;
    if (error) throw Error(fmt::format("can't remove {}: {}", path.string(), error.message()));
  }
  return removed;
}

std::string runtime::cached_compile(const CompileJob& job, const std::function<std::string()>& compile) {
  const Stopwatch stopwatch;
  std::optional<fs::path> path = cache_directory();
  if (path) {
    *path /= hash(fmt::format("{}\n{}", job.compiler, job.source)).append(extension);
    if (std::optional<Entry> entry = read_entry(*path)) {
      log(fmt::format("disk cache hit in {:.1f} ms: {}", stopwatch.milliseconds(), job.description));
      return std::move(entry->binary);
    }
  }
  std::string binary = compile();
  log(fmt::format("compiled in {:.0f} ms: {}", stopwatch.milliseconds(), job.description));
  try {
    path ? write_entry(*path, job.description, binary) : warn_once("HOME is not set");
  } catch (const std::system_error& error) {
    warn_once(error.what());
  }
  return binary;
}

}  // namespace attnjit
