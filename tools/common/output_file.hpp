// Writing a file so that a failure leaves what was there before.
#pragma once

#include <filesystem>
#include <fstream>

namespace attnjit::tools {

/// Opens at once, so that a bad path is reported before any work is done. Errors are UsageErrors.
class OutputFile {
 public:
  explicit OutputFile(const std::filesystem::path& path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  std::ostream& stream() { return stream_; }

  /// Gives what was written the file's name.
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  /// Empty for a device or a pipe, which is written directly.
  std::filesystem::path temporary_;
  std::ofstream stream_;
};

}  // namespace attnjit::tools
