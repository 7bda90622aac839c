#include "files/numpy.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "files/zip.hpp"

namespace attnjit::tools {
namespace {

// By default numpy refuses a longer header too.
constexpr std::uint64_t max_header_bytes = 10'000;
constexpr std::size_t max_preamble_bytes = 12;
// A type's name is kept only for messages.
constexpr std::size_t max_type_bytes = 32;

constexpr auto stored_types = std::to_array<std::pair<std::string_view, DType>>({{"<f2", DType::f16},
                                                                                 {"<f4", DType::f32},
                                                                                 {"<f8", DType::f32},
                                                                                 {"|i1", DType::i8},
                                                                                 {"<i4", DType::i32},
                                                                                 {"<i8", DType::i64},
                                                                                 {"|b1", DType::boolean}});

[[noreturn]] void damaged(std::string_view field) {
  throw UsageError(fmt::format("damaged: an array's header has no usable '{}'", field));
}

// The header is a Python dict with three keys. This returns the text after one key, in a header without spaces.
std::string_view after_key(std::string_view header, std::string_view key) {
  const std::string pattern = fmt::format("'{}':", key);
  const std::size_t found = header.find(pattern);
  if (found == std::string_view::npos) damaged(key);
  return header.substr(found + pattern.size());
}

std::vector<std::int64_t> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) damaged("shape");
  std::vector<std::int64_t> shape;
  for (text.remove_prefix(1); !text.starts_with(')');) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.size() > max_stored_axes) damaged("shape");
    text.remove_prefix(end - text.data());
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  return shape;
}

// `read` fills its second argument from that offset in an array's `size` bytes.
StoredTensor parse_array(std::uint64_t size, const std::function<void(std::uint64_t, std::span<std::byte>)>& read) {
  std::string start(std::min(size, max_preamble_bytes + max_header_bytes), '\0');
  read(0, std::as_writable_bytes(std::span(start)));
  if (!start.starts_with(npy_magic)) throw UsageError("damaged: an array doesn't start as numpy's do");
  const std::uint64_t version = number_at(start, npy_magic.size(), 1);
  if (version < 1 || version > 3)
    throw UsageError(fmt::format("it is of .npy version {}; attnjit reads 1 to 3", version));
  const std::size_t preamble = version == 1 ? max_preamble_bytes - 2 : max_preamble_bytes;
  const std::uint64_t header_bytes = number_at(start, 8, preamble - 8);
  if (preamble + header_bytes > start.size())
    throw UsageError(fmt::format("cut short or damaged: an array claims a header of {} bytes", header_bytes));
  std::string header = start.substr(preamble, header_bytes);
  std::erase(header, ' ');

  StoredTensor tensor;
  const std::string_view type = after_key(header, "descr");
  tensor.type_name =
      type.starts_with('\'') ? type.substr(1, std::min(type.find('\'', 1) - 1, max_type_bytes)) : "a record";
  for (const auto& [name, dtype] : stored_types) {
    if (name == tensor.type_name) tensor.dtype = dtype;
  }
  tensor.is_double = tensor.type_name == "<f8";
  const std::string_view flag = after_key(header, "fortran_order");
  tensor.is_column_major = flag.starts_with("True");
  if (!tensor.is_column_major && !flag.starts_with("False")) damaged("fortran_order");
  tensor.shape = parse_shape(after_key(header, "shape"));
  tensor.bytes = size - preamble - header_bytes;
  tensor.read = [read, offset = preamble + header_bytes](std::span<std::byte> bytes) { read(offset, bytes); };
  return tensor;
}

}  // namespace

StoredTensor read_npy_header(const std::filesystem::path& path, std::uint64_t size) {
  return parse_array(size, [path](std::uint64_t offset, std::span<std::byte> bytes) { read_at(path, offset, bytes); });
}

StoredTensors read_npz_headers(const std::filesystem::path& path, std::uint64_t size) {
  StoredTensors tensors;
  for (const ZipMember& member : list_zip(path, size)) {
    if (member.name.ends_with("data.pkl"))
      throw UsageError("this is a pickle from torch.save; save the tensors with safetensors.torch.save_file");
    if (!member.name.ends_with(".npy")) continue;
    const auto read = [member](std::uint64_t offset, std::span<std::byte> bytes) { member.read(offset, bytes); };
    if (!tensors.emplace(member.name.substr(0, member.name.size() - 4), parse_array(member.bytes, read)).second)
      throw UsageError(fmt::format("it holds {} twice", member.name));
  }
  return tensors;
}

}  // namespace attnjit::tools
