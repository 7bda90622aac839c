// Reading tensors by name from safetensors files and numpy's .npy and .npz.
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
  /// The type as the file's format spells it, and the matching `DType` if attnjit has one.
  std::string type_name;
  std::optional<DType> dtype;
  /// Whether the data is float64, which reading rounds to `dtype`.
  bool is_double = false;
  std::vector<std::int64_t> shape;
  /// Whether the first axis is the contiguous one, as in Fortran.
  bool is_column_major = false;
  std::uint64_t bytes = 0;
  std::function<void(std::span<std::byte>)> read;
};

using StoredTensors = std::map<std::string, StoredTensor>;

/// The tensors of several files together. A fault is thrown as a UsageError that names the file. A tensor's type is
/// checked only when it is described or read, so a file may hold unused tensors of any type.
class TensorFiles {
 public:
  /// Reads and checks the headers. A file's contents decide its format. The tensor of q.npy is named q.
  explicit TensorFiles(const std::vector<std::string>& paths);

  std::vector<std::string> names() const;
  bool has(const std::string& name) const { return entries_.contains(name); }
  bool is_rounded(const std::string& name) const { return entries_.at(name).tensor.is_double; }

  /// Returns the tensor's type and shape, without its data.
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

/// Fills `bytes` from this offset in the file, or throws UsageError.
void read_at(const std::filesystem::path& path, std::uint64_t offset, std::span<std::byte> bytes);
std::string read_at(const std::filesystem::path& path, std::uint64_t offset, std::size_t count);

/// Returns the little-endian number at this offset. Throws UsageError if the text ends before it does.
std::uint64_t number_at(std::string_view text, std::size_t offset, std::size_t bytes);

}  // namespace attnjit::tools
