// Files, temporary folders and child processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

/// Nothing if the file can't be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Whether it belongs to this user or to root, and nobody else may write to it.
bool is_own(const std::filesystem::path& path);
/// Nothing unless it is such a plain file, of at most this size.
std::optional<std::string> read_own_file(const std::filesystem::path& path, std::size_t max_bytes);

/// "attnjit" in the folder that an XDG variable names, or else in that which it stands for under $HOME.
std::optional<std::filesystem::path> user_folder(const char* variable, const char* under_home);

/// Who may read a file. `anyone` keeps the permissions of the file that is replaced, or else follows the umask.
enum class Audience : std::uint8_t { owner, anyone };

/// Writes under a temporary name and renames, so that readers see all of it or none. Throws std::system_error.
void replace_file(const std::filesystem::path& path, std::string_view contents, Audience audience = Audience::owner);

/// Keeps other holders waiting, in any process, if the file system can.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

/// A private folder that goes, with its contents, when this object does.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

struct ProcessResult {
  /// The exit status, or 128 plus the signal that ended the process.
  int status = 0;
  std::string output;
  std::string errors;
};

/// Runs the program at `command[0]`, without a shell, and waits for it.
ProcessResult run_process(std::vector<std::string> command);

}  // namespace attnjit
