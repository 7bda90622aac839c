#include "common/output_file.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include <fmt/core.h>

#include "attnjit/error.hpp"

namespace attnjit::tools {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path) : path_(path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  // Renaming over a link would replace the link.
  if (fs::is_regular_file(status)) path_ = fs::canonical(path);
  if (fs::is_regular_file(status) || !fs::exists(status))
    temporary_ = fmt::format("{}.{}.partial", path_.string(), getpid());
  stream_.open(temporary_.empty() ? path_ : temporary_, std::ios::binary);
  if (!stream_) fail();
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void OutputFile::commit() {
  stream_.close();
  if (!stream_ || (!temporary_.empty() && std::rename(temporary_.c_str(), path_.c_str()) != 0)) fail();
  temporary_.clear();
}

void OutputFile::fail() const {
  throw UsageError(fmt::format("can't write {}: {}", path_.string(), std::generic_category().message(errno)));
}

}  // namespace attnjit::tools
