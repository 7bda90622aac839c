#include "runtime/cache/disk_cache.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <system_error>

#include "attnjit/cache.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/system.hpp"

namespace attnjit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view extension = ".kernel";
constexpr std::size_t max_entry_bytes = 256 << 20;
// No write takes this long, so an older temporary file was left by a writer that was killed.
constexpr auto longest_write = std::chrono::hours(1);

// An entry's file has a line with a checksum, a line with the description, and then the binary. The checksum also
// covers the key, so an entry that is copied under another's name is rejected.
struct Entry {
  std::string description;
  std::string binary;
};

std::string checksum(const fs::path& path, std::string_view body) { return hash(path.stem().string().append(body)); }

std::optional<Entry> read_entry(const fs::path& path) {
  const std::string contents = read_own_file(path, max_entry_bytes).value_or("");
  if (contents.size() <= hash_digits) return std::nullopt;
  const std::string_view body = std::string_view(contents).substr(hash_digits + 1);
  if (!contents.starts_with(checksum(path, body) + '\n')) return std::nullopt;
  const std::size_t line_end = body.find('\n');
  return Entry{std::string(body.substr(0, line_end)), std::string(body.substr(line_end + 1))};
}

void warn_once(std::string_view cause) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  warn(fmt::format(
      "compiled kernels won't outlast this process ({}); set ATTNJIT_CACHE_DIR to a folder that only you can write to",
      cause));
}

// Returns the cache's folder, creating it if need be. If it can't be created, or other users can write to it, this
// warns and returns nothing.
std::optional<fs::path> usable_directory() {
  std::optional<fs::path> directory = cache_directory();
  if (!directory) {
    warn_once("HOME is not set");
    return std::nullopt;
  }
  std::error_code ignored;
  fs::create_directories((*directory / "").parent_path().parent_path(), ignored);
  if (mkdir(directory->c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    warn_once(fmt::format("{}: {}", directory->string(), std::generic_category().message(errno)));
    return std::nullopt;
  }
  if (is_own(*directory)) return directory;
  warn_once(fmt::format("others can write to {}", directory->string()));
  return std::nullopt;
}

std::uintmax_t size_limit() {
  return std::uintmax_t{environment_count("ATTNJIT_CACHE_MAX_MB", "megabytes", 1024)} << 20;
}

// Lists the cache's own files in the folder, which are its entries and its temporary files.
std::vector<fs::path> files_in(const fs::path& directory, std::error_code& error) {
  std::vector<fs::path> files;
  for (fs::directory_iterator file(directory, error); !error && file != fs::directory_iterator();
       file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.find_first_not_of("0123456789abcdef") == hash_digits && name.find(extension) == hash_digits) {
      files.push_back(file->path());
    }
  }
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> cache_files() {
  const auto directory = cache_directory();
  if (!directory) return {};
  std::error_code error;
  std::vector<fs::path> files = files_in(*directory, error);
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Error(fmt::format("can't read the cache at {}: {}", directory->string(), error.message()));
  }
  return files;
}

// Removes the entries that were used longest ago until the rest fit in `limit` bytes. Other processes may be doing the
// same, so any file may vanish meanwhile.
void evict(const fs::path& directory, std::uintmax_t limit) {
  std::error_code error;
  std::vector<std::pair<fs::file_time_type, fs::path>> entries;
  for (const fs::path& path : files_in(directory, error)) {
    const fs::file_time_type used = fs::last_write_time(path, error);
    if (error) continue;
    if (path.extension() == extension) {
      entries.emplace_back(used, path);
    } else if (used < fs::file_time_type::clock::now() - longest_write) {
      fs::remove(path, error);
    }
  }
  std::ranges::sort(entries, std::greater{});
  std::uintmax_t total = 0;
  for (const auto& [used, path] : entries) {
    const std::uintmax_t bytes = fs::file_size(path, error);
    if (!error) total += bytes;
    if (total > limit) fs::remove(path, error);
  }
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
  const std::uintmax_t limit = size_limit();
  const std::optional<fs::path> directory = usable_directory();
  const fs::path path =
      directory.value_or("") / hash(fmt::format("{}\n{}", job.compiler, job.source)).append(extension);
  if (std::optional<Entry> entry = directory ? read_entry(path) : std::nullopt) {
    std::error_code ignored;
    fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
    log(fmt::format("disk cache hit in {:.1f} ms: {}", stopwatch.milliseconds(), job.description));
    return std::move(entry->binary);
  }
  std::string binary = compile();
  log(fmt::format("compiled in {:.0f} ms: {}", stopwatch.milliseconds(), job.description));
  if (!directory) return binary;
  try {
    const std::string body = fmt::format("{}\n{}", job.description, binary);
    replace_file(path, checksum(path, body) + '\n' + body);
  } catch (const std::system_error& error) {
    warn_once(error.what());
  }
  evict(*directory, limit);
  return binary;
}

}  // namespace attnjit
