#include "common/safetensors.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace attnjit::tools {
namespace {

using nlohmann::json;

// The format's own limit.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr int max_header_depth = 8;

struct StoredType {
  DType dtype;
  std::string_view name;
};

constexpr auto stored_types = std::to_array<StoredType>({{DType::f16, "F16"},
                                                         {DType::bf16, "BF16"},
                                                         {DType::f32, "F32"},
                                                         {DType::e4m3, "F8_E4M3"},
                                                         {DType::e4m3fnuz, "F8_E4M3FNUZ"},
                                                         {DType::i32, "I32"},
                                                         {DType::i64, "I64"},
                                                         {DType::boolean, "BOOL"}});

bool holds_counts(const json& list) {
  return list.is_array() && std::ranges::all_of(list.get_ref<const json::array_t&>(), &json::is_number_unsigned);
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::error_code error;
  const std::uint64_t size = std::filesystem::file_size(path_, error);
  if (error) fail(error.message());
  std::ifstream file(path_, std::ios::binary);
  if (!file) fail(std::generic_category().message(errno));

  std::uint64_t header_bytes = 0;
  if (!file.read(reinterpret_cast<char*>(&header_bytes), sizeof header_bytes)) {
    fail(fmt::format("{} bytes are too few for a safetensors file", size));
  }
  if (header_bytes > std::min(max_header_bytes, size - sizeof header_bytes)) {
    fail(fmt::format("not a safetensors file, or cut short: it has {} bytes and claims a header of {}", size,
                     header_bytes));
  }
  std::string header(header_bytes, '\0');
  file.read(header.data(), std::ssize(header));
  data_start_ = sizeof header_bytes + header_bytes;
  parse_header(header, size - data_start_);
}

void SafetensorsFile::parse_header(const std::string& text, std::uint64_t data_bytes) {
  const auto shallow = [](int depth, json::parse_event_t, json&) { return depth <= max_header_depth; };
  const json header = json::parse(text, shallow, false);
  if (!header.is_object()) fail("not a safetensors file, or damaged: its header is not a JSON object");
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto field = [&entry = fields](const char* key) {
      return entry.is_object() ? entry.value(key, json()) : json();
    };
    const json offsets = field("data_offsets");
    if (!field("dtype").is_string() || !holds_counts(field("shape")) || !holds_counts(offsets) || offsets.size() != 2) {
      fail(fmt::format("damaged: tensor '{}' needs a dtype, a shape and two data_offsets", name));
    }
    const Entry entry{field("dtype"), field("shape"), offsets[0], offsets[1]};
    if (entry.begin > entry.end || entry.end > data_bytes) {
      fail(fmt::format("cut short or damaged: tensor '{}' lies at bytes {} to {} of {}", name, entry.begin, entry.end,
                       data_bytes));
    }
    entries_.emplace(name, entry);
  }
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> result;
  result.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) result.push_back(name);
  return result;
}

ConstTensor SafetensorsFile::describe(const std::string& name) const {
  if (!has(name)) fail(fmt::format("no tensor is named '{}'; it has: {}", name, fmt::join(names(), ", ")));
  const Entry& entry = entries_.at(name);
  const auto* type = std::ranges::find(stored_types, entry.dtype, &StoredType::name);
  if (type == stored_types.end())
    fail(fmt::format("tensor '{}' is {}; attnjit reads F16, BF16, F32, F8_E4M3, F8_E4M3FNUZ, I32, I64 and BOOL", name,
                     entry.dtype));
  if (entry.shape.size() > Dims::max_rank) fail(fmt::format("tensor '{}' has {} axes", name, entry.shape.size()));
  // A view with no axes would stand for "not given".
  const Dims shape = entry.shape.empty() ? Dims{1} : Dims(entry.shape);
  if (byte_count(shape, size_of(type->dtype)) != entry.end - entry.begin) {
    fail(fmt::format("damaged: tensor '{}' of shape {} can't take {} bytes", name, to_string(shape),
                     entry.end - entry.begin));
  }
  return ConstTensor::contiguous(nullptr, type->dtype, shape);
}

HostTensor SafetensorsFile::read(const std::string& name) const {
  const ConstTensor described = describe(name);
  HostTensor tensor(described.dtype, described.shape);
  std::ifstream file(path_, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(data_start_ + entries_.at(name).begin));
  if (!file.read(reinterpret_cast<char*>(tensor.bytes.data()), std::ssize(tensor.bytes))) {
    fail(fmt::format("can't read tensor '{}'", name));
  }
  return tensor;
}

void SafetensorsFile::fail(const std::string& problem) const {
  throw UsageError(fmt::format("{}: {}", path_.string(), problem));
}

void write_safetensors(std::ostream& stream, const HostTensors& tensors) {
  json header = json::object();
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", std::ranges::find(stored_types, tensor.dtype, &StoredType::dtype)->name},
                    {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                    {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.append(-text.size() % sizeof(std::uint64_t), ' ');
  const std::uint64_t header_bytes = text.size();
  stream.write(reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes) << text;
  for (const auto& [name, tensor] : tensors) {
    stream.write(reinterpret_cast<const char*>(tensor.bytes.data()), std::ssize(tensor.bytes));
  }
}

}  // namespace attnjit::tools
