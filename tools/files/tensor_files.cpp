#include "files/tensor_files.hpp"

#include <cmath>
#include <cstring>
#include <fstream>
#include <limits>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "files/numpy.hpp"
#include "files/safetensors.hpp"

namespace attnjit::tools {
namespace {

template <class Work>
auto naming(const std::string& place, Work work) try {
  return work();
} catch (const UsageError& error) {
  throw UsageError(fmt::format("{}: {}", place, error.what()));
}

StoredTensors read_header(const std::filesystem::path& path) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path, error);
  if (error) throw UsageError(error.message());
  const std::string start = read_at(path, 0, std::min<std::uint64_t>(size, 64));
  if (start.starts_with(npy_magic)) return {{path.stem(), read_npy_header(path, size)}};
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return read_npz_headers(path, size);
  if (start.starts_with("version https://git-lfs"))
    throw UsageError("this is only a Git LFS pointer; run git lfs pull");
  return read_safetensors_header(path, size);
}

// Copies stored data that is column-major or float64 into `to`, which is row-major.
void convert(const StoredTensor& stored, const std::vector<std::byte>& from, HostTensor& to) {
  const Dims& shape = to.shape;
  const std::size_t bytes = size_of(to.dtype);
  const Dims strides = contiguous_strides(shape);
  for (std::int64_t index = 0; index < to.size(); ++index) {
    std::int64_t place = stored.is_column_major ? 0 : index;
    for (std::int64_t axis = 0, rest = index; stored.is_column_major && axis < shape.rank(); ++axis) {
      place += rest % shape[static_cast<int>(axis)] * strides[static_cast<int>(axis)];
      rest /= shape[static_cast<int>(axis)];
    }
    if (!stored.is_double) {
      std::memcpy(&to.bytes[place * bytes], &from[index * bytes], bytes);
      continue;
    }
    double value = 0;
    std::memcpy(&value, &from[index * sizeof value], sizeof value);
    if (std::isfinite(value) && std::abs(value) > std::numeric_limits<float>::max())
      throw UsageError(fmt::format("it holds {}, which is beyond float32", value));
    to.set(place, static_cast<float>(value));
  }
}

}  // namespace

TensorFiles::TensorFiles(const std::vector<std::string>& paths) : paths_(fmt::format("{}", fmt::join(paths, ", "))) {
  for (const std::string& path : paths) {
    for (auto& [name, tensor] : naming(path, [&] { return read_header(path); })) {
      if (has(name))
        throw UsageError(fmt::format("both {} and {} hold a tensor '{}'", entries_.at(name).path, path, name));
      entries_.emplace(name, Entry{path, std::move(tensor)});
    }
  }
}

std::vector<std::string> TensorFiles::names() const {
  std::vector<std::string> result;
  result.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) result.push_back(name);
  return result;
}

ConstTensor TensorFiles::describe(const std::string& name) const {
  if (!has(name))
    throw UsageError(fmt::format("{}: no tensor is named '{}'; it has: {}", paths_, name, fmt::join(names(), ", ")));
  const StoredTensor& stored = entries_.at(name).tensor;
  return naming(entries_.at(name).path, [&] {
    if (!stored.dtype) {
      throw UsageError(
          fmt::format("tensor '{}' is {}; attnjit reads little-endian float16, bfloat16, float32, float64, e4m3, "
                      "e5m2, int8, int32, int64 and bool",
                      name, stored.type_name));
    }
    if (stored.shape.size() > Dims::max_rank)
      throw UsageError(fmt::format("tensor '{}' has {} axes", name, stored.shape.size()));
    // A view with no axes would stand for "not given".
    const Dims shape = stored.shape.empty() ? Dims{1} : Dims(stored.shape);
    if (byte_count(shape, stored.is_double ? sizeof(double) : size_of(*stored.dtype)) != stored.bytes) {
      throw UsageError(fmt::format("cut short or damaged: tensor '{}' of shape {} can't take {} bytes", name,
                                   to_string(shape), stored.bytes));
    }
    return ConstTensor::contiguous(nullptr, *stored.dtype, shape);
  });
}

HostTensor TensorFiles::read(const std::string& name) const {
  const ConstTensor described = describe(name);
  const StoredTensor& stored = entries_.at(name).tensor;
  HostTensor tensor(described.dtype, described.shape);
  naming(fmt::format("{}: tensor '{}'", entries_.at(name).path, name), [&] {
    if (!stored.is_double && !stored.is_column_major) return stored.read(tensor.bytes);
    std::vector<std::byte> bytes(stored.bytes);
    stored.read(bytes);
    convert(stored, bytes, tensor);
  });
  return tensor;
}

void read_at(const std::filesystem::path& path, std::uint64_t offset, std::span<std::byte> bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw UsageError(std::generic_category().message(errno));
  file.seekg(static_cast<std::streamoff>(offset));
  if (!file.read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) throw UsageError("it is cut short");
}

std::string read_at(const std::filesystem::path& path, std::uint64_t offset, std::size_t count) {
  std::string text(count, '\0');
  read_at(path, offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::uint64_t number_at(std::string_view text, std::size_t offset, std::size_t bytes) {
  if (offset > text.size() || bytes > text.size() - offset) throw UsageError("it is cut short or damaged");
  std::uint64_t number = 0;
  std::memcpy(&number, &text[offset], bytes);
  return number;
}

}  // namespace attnjit::tools
