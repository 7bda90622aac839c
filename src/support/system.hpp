// Files, temporary folders and child processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

/// Returns the file's contents, or nothing if it can't be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Whether the file or folder belongs to this user or to root, and nobody else may write to it.
bool is_own(const std::filesystem::path& path);
/// Returns the contents of a plain file for which `is_own` holds and that has at most this size, or else nothing.
std::optional<std::string> read_own_file(const std::filesystem::path& path, std::size_t max_bytes);

/// Returns $variable/attnjit for an XDG variable such as XDG_CACHE_HOME. If that is unset, it returns
/// $HOME/under_home/attnjit, or nothing if HOME is unset too.
std::optional<std::filesystem::path> user_folder(const char* variable, const char* under_home);

/// Who may read a file. `anyone` keeps the permissions of the file that is replaced, or else follows the umask.
enum class Audience : std::uint8_t { owner, anyone };

/// Writes a file under a temporary name, so that readers see all of it or none, and a failure leaves the old file.
/// Errors are thrown as std::system_error.
class FileWriter {
 public:
  /// Opens the file at once, so that a bad path is reported before any work is done. A file for `Audience::anyone` is
  /// one that the user named: a link to it is followed, and a device or a pipe is written directly.
  FileWriter(std::filesystem::path path, Audience audience);
  /// Removes the temporary file, unless it was committed.
  ~FileWriter();
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;

  void write(std::string_view contents);
  /// Gives what was written the file's name.
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  Audience audience_;
  /// This is empty if the file is written directly, and after it is committed.
  std::string temporary_;
  int descriptor_ = -1;
};

/// Writes a whole file with a `FileWriter`.
void replace_file(const std::filesystem::path& path, std::string_view contents, Audience audience = Audience::owner);

/// While this object lives, any other lock on the folder waits, in any process. It does nothing if the file system has
/// no locks.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  ~FolderLock();
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

/// A private folder that is removed, with its contents, when this object is destroyed.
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
