#include "support/system.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit {
namespace {

std::string error_text(int code) { return std::generic_category().message(code); }

bool is_own(const struct stat& status) {
  return (status.st_uid == geteuid() || status.st_uid == 0) && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

}  // namespace

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

bool is_own(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && is_own(status);
}

// The checks are made on the open file, so that nobody can swap it between the check and the read.
std::optional<std::string> read_own_file(const std::filesystem::path& path, std::size_t max_bytes) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  const std::unique_ptr<const int, void (*)(const int*)> owner(&descriptor, [](const int* open) { close(*open); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode) || !is_own(status) ||
      std::cmp_greater(status.st_size, max_bytes))
    return std::nullopt;
  std::string contents(status.st_size, '\0');
  return read(descriptor, contents.data(), contents.size()) == status.st_size ? std::optional(std::move(contents))
                                                                              : std::nullopt;
}

std::optional<std::filesystem::path> user_folder(const char* variable, const char* under_home) {
  if (const auto chosen = environment(variable)) return std::filesystem::path(*chosen) / "attnjit";
  if (const auto home = environment("HOME")) return std::filesystem::path(*home) / under_home / "attnjit";
  return std::nullopt;
}

FileWriter::FileWriter(std::filesystem::path path, Audience audience) : path_(std::move(path)), audience_(audience) {
  const bool shared = audience == Audience::anyone;
  struct stat old{};
  const bool replaces = shared && stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    descriptor_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor_ < 0) fail();
    return;
  }
  // Renaming over a link would replace the link, and not the file that it leads to.
  if (replaces) path_ = std::filesystem::canonical(path_);
  temporary_ = fmt::format("{}.{:08x}", path_.string(), std::random_device()());
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, shared ? 0666 : 0600);
  if (descriptor_ < 0) fail();
  if (replaces) fchmod(descriptor_, old.st_mode);
}

FileWriter::~FileWriter() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void FileWriter::write(std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = ::write(descriptor_, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) contents.remove_prefix(written);
  }
}

void FileWriter::commit() {
  const bool renames = !temporary_.empty();
  // A file that the user named is worth keeping through a power cut, whereas a cache's entry can be made again.
  if (renames && audience_ == Audience::anyone && fsync(descriptor_) != 0) fail();
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
  if (renames && std::rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
}

void FileWriter::fail() const { throw std::system_error(errno, std::generic_category(), path_); }

void replace_file(const std::filesystem::path& path, std::string_view contents, Audience audience) {
  FileWriter file(path, audience);
  file.write(contents);
  file.commit();
}

FolderLock::FolderLock(const std::filesystem::path& folder) : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

FolderLock::~FolderLock() {
  if (descriptor_ >= 0) close(descriptor_);
}

TemporaryFolder::TemporaryFolder() {
  const std::string parent = environment("TMPDIR").value_or("/tmp");
  std::string name = parent + "/attnjit-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    device_error("can't make a folder in {}: {}; set TMPDIR to a writable one", parent, error_text(errno));
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

ProcessResult run_process(std::vector<std::string> command) {
  const TemporaryFolder folder;
  const auto output = folder.path() / "output";
  const auto errors = folder.path() / "errors";
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, output.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, errors.c_str(), O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int code = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) device_error("can't run {}: {}", command[0], error_text(code));

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) device_error("lost track of {}: {}", command[0], error_text(errno));
  }
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          .output = read_file(output).value_or(""),
          .errors = read_file(errors).value_or("")};
}

}  // namespace attnjit
