// Reading and writing safetensors files.
#pragma once

#include <filesystem>
#include <ostream>

#include "common/host_tensor.hpp"

namespace attnjit::tools {

/// Errors are UsageErrors that name the file and the fault.
class SafetensorsFile {
 public:
  /// Reads and checks the header.
  explicit SafetensorsFile(std::filesystem::path path);

  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return entries_.contains(name); }

  /// The tensor's type and shape, without its data.
  ConstTensor describe(const std::string& name) const;
  HostTensor read(const std::string& name) const;

 private:
  struct Entry {
    std::string dtype;
    std::vector<std::int64_t> shape;
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  void parse_header(const std::string& text, std::uint64_t data_bytes);
  [[noreturn]] void fail(const std::string& problem) const;

  std::filesystem::path path_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Entry> entries_;
};

void write_safetensors(std::ostream& stream, const HostTensors& tensors);

}  // namespace attnjit::tools
