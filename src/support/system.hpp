// Files, temporary folders and child processes.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace attnjit {

/// Nothing if the file can't be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Writes under a temporary name and renames, so that readers see all of it or none. Throws std::system_error.
void replace_file(const std::filesystem::path& path, std::string_view contents);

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
