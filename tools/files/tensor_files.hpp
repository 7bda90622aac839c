// Tensors by name, from safetensors files and numpy's .npy and .npz.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>

#include "common/host_tensor.hpp"

namespace attnjit::tools {

/// No library makes a tensor of more axes, so a header that claims one is damaged.
constexpr std::size_t max_stored_axes = 64;

/// What a file's header says of one tensor.
struct StoredTensor {
  /// As the format spells it, and ours if there is one.
  std::string type_name;
  std::optional<DType> dtype;
  /// It is float64, and will be rounded to its `dtype`.
  bool is_double = false;
  std::vector<std::int64_t> shape;
  /// Its first axis is the contiguous one.
  bool fortran_order = false;
  std::uint64_t bytes = 0;
  std::function<void(std::span<std::byte>)> read;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// Errors are UsageErrors that name the file and the fault. A tensor that nobody asks for may have any type.
class TensorFiles {
 public:
  /// Reads and checks the headers. The format is told by the contents, and an .npy's tensor is named as the file.
  explicit TensorFiles(const std::vector<std::string>& paths);

  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return entries_.contains(name); }
  bool is_rounded(const std::string& name) const { return entries_.at(name).tensor.is_double; }

  /// The tensor's type and shape, without its data.
  ConstTensor describe(const std::string& name) const;
  HostTensor read(const std::string& name) const;

 private:
  struct Entry {
    std::string path;
    StoredTensor tensor;
  };

  std::string paths_;
  std::map<std::string, Entry> entries_;
};

/// For the readers of the formats: fills `bytes` from this place in the file, or throws UsageError.
void read_at(const std::filesystem::path& path, std::uint64_t offset, std::span<std::byte> bytes);
std::string read_at(const std::filesystem::path& path, std::uint64_t offset, std::size_t count);

/// The little-endian number at this place. Throws UsageError if the text ends before it does.
std::uint64_t number_at(std::string_view text, std::size_t offset, std::size_t bytes);

}  // namespace attnjit::tools
