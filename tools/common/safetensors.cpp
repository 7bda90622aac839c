#include "common/safetensors.hpp"

#include <algorithm>
#include <array>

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

// The data lies from `start` to `size` in the file.
StoredTensor parse_entry(const std::string& name, const json& fields, const std::filesystem::path& path,
                         std::uint64_t start, std::uint64_t size) {
  const auto field = [&](const char* key) { return fields.is_object() ? fields.value(key, json()) : json(); };
  const json offsets = field("data_offsets");
  if (!field("dtype").is_string() || !holds_counts(field("shape")) || !holds_counts(offsets) || offsets.size() != 2)
    throw UsageError(fmt::format("damaged: tensor '{}' needs a dtype, a shape and two data_offsets", name));
  const std::uint64_t begin = offsets[0];
  const std::uint64_t end = offsets[1];
  if (begin > end || end > size - start) {
    throw UsageError(
        fmt::format("cut short or damaged: tensor '{}' lies at bytes {} to {} of {}", name, begin, end, size - start));
  }
  StoredTensor tensor;
  tensor.type_name = field("dtype");
  tensor.is_double = tensor.type_name == "F64";
  for (const StoredType& type : stored_types) {
    if (type.name == (tensor.is_double ? "F32" : tensor.type_name)) tensor.dtype = type.dtype;
  }
  tensor.shape = field("shape").get<std::vector<std::int64_t>>();
  tensor.bytes = end - begin;
  tensor.read = [path, offset = start + begin](std::span<std::byte> bytes) { read_at(path, offset, bytes); };
  return tensor;
}

}  // namespace

StoredTensors read_safetensors_header(const std::filesystem::path& path, std::uint64_t size) {
  constexpr std::size_t prefix = sizeof(std::uint64_t);
  if (size < prefix) throw UsageError(fmt::format("{} bytes are too few for a safetensors file", size));
  const std::uint64_t header_bytes = number_at(read_at(path, 0, prefix), 0, prefix);
  if (header_bytes > std::min(max_header_bytes, size - prefix)) {
    throw UsageError(fmt::format(
        "not a safetensors file nor one of numpy's, or cut short: it has {} bytes and claims a header of {}", size,
        header_bytes));
  }
  const auto shallow = [](int depth, json::parse_event_t, json&) { return depth <= max_header_depth; };
  const json header = json::parse(read_at(path, prefix, header_bytes), shallow, false);
  if (!header.is_object()) throw UsageError("not a safetensors file, or damaged: its header is not a JSON object");
  StoredTensors tensors;
  for (const auto& [name, fields] : header.items()) {
    if (name != "__metadata__") tensors.emplace(name, parse_entry(name, fields, path, prefix + header_bytes, size));
  }
  return tensors;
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
