#include "files/safetensors.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace attnjit::tools {
namespace {

using nlohmann::json;

// The safetensors format allows no longer header.
constexpr std::uint64_t max_header_bytes = 100'000'000;
constexpr int max_header_depth = 8;
constexpr std::string_view metadata = "__metadata__";

struct StoredType {
  DType dtype;
  std::string_view name;
};

constexpr auto stored_types = std::to_array<StoredType>({{DType::f16, "F16"},
                                                         {DType::bf16, "BF16"},
                                                         {DType::f32, "F32"},
                                                         {DType::e4m3, "F8_E4M3"},
                                                         {DType::e4m3fnuz, "F8_E4M3FNUZ"},
                                                         {DType::e5m2, "F8_E5M2"},
                                                         {DType::i8, "I8"},
                                                         {DType::i32, "I32"},
                                                         {DType::i64, "I64"},
                                                         {DType::boolean, "BOOL"}});

// What the header says of one tensor. A field that is missing or of the wrong kind is left unset.
struct Fields {
  std::optional<std::string> dtype;
  std::optional<std::vector<std::uint64_t>> shape;
  std::optional<std::vector<std::uint64_t>> data_offsets;
};

// The data lies from `start` to `size` in the file.
StoredTensor parse_entry(const std::string& name, const Fields& fields,
                         const std::shared_ptr<const std::filesystem::path>& path, std::uint64_t start,
                         std::uint64_t size) {
  if (!fields.dtype || !fields.shape || !fields.data_offsets || fields.data_offsets->size() != 2)
    throw UsageError(fmt::format("damaged: tensor '{}' needs a dtype, a shape and two data_offsets", name));
  const std::uint64_t begin = fields.data_offsets->front();
  const std::uint64_t end = fields.data_offsets->back();
  if (begin > end || end > size - start) {
    throw UsageError(
        fmt::format("cut short or damaged: tensor '{}' lies at bytes {} to {} of {}", name, begin, end, size - start));
  }
  StoredTensor tensor;
  tensor.type_name = *fields.dtype;
  tensor.is_double = tensor.type_name == "F64";
  for (const StoredType& type : stored_types) {
    if (type.name == (tensor.is_double ? "F32" : tensor.type_name)) tensor.dtype = type.dtype;
  }
  tensor.shape.assign(fields.shape->begin(), fields.shape->end());
  tensor.bytes = end - begin;
  tensor.read = [path, offset = start + begin](std::span<std::byte> bytes) { read_at(*path, offset, bytes); };
  return tensor;
}

// Takes the header as the parser meets it and keeps only the tensors' fields, since a tree of it could take twenty
// times the header's size.
class HeaderReader final : public json::json_sax_t {
 public:
  using Visit = std::function<void(const std::string& name, const Fields& fields)>;
  explicit HeaderReader(Visit visit) : visit_(std::move(visit)) {}

  bool null() override { return other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(number_integer_t /*value*/) override { return other(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return other(); }
  bool binary(binary_t& /*value*/) override { return other(); }

  bool string(string_t& value) override {
    if (depth_ != in_entry || field_ != "dtype") return other();
    fields_.dtype = std::move(value);
    return true;
  }

  bool number_unsigned(number_unsigned_t value) override {
    Counts* counts = list();
    if (depth_ != in_list || counts == nullptr || !*counts) return other();
    if ((*counts)->size() == max_stored_axes)
      throw UsageError(
          fmt::format("damaged: the {} of tensor '{}' has more than {} numbers", field_, name_, max_stored_axes));
    (*counts)->push_back(value);
    return true;
  }

  bool key(string_t& value) override {
    if (depth_ <= in_entry) (depth_ == in_header ? name_ : field_) = std::move(value);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ >= in_entry) other();
    return descend();
  }

  bool start_array(std::size_t /*size*/) override {
    if (!other()) return false;
    if (Counts* counts = list(); depth_ == in_entry && counts != nullptr) counts->emplace();
    return descend();
  }

  bool end_object() override {
    if (--depth_ == in_header) finish_entry();
    return true;
  }

  bool end_array() override {
    --depth_;
    return true;
  }

  bool parse_error(std::size_t /*place*/, const std::string& /*token*/, const json::exception& /*error*/) override {
    return false;
  }

 private:
  using Counts = std::optional<std::vector<std::uint64_t>>;
  // How many objects and lists are open.
  static constexpr int in_header = 1, in_entry = 2, in_list = 3;

  Counts* list() {
    if (name_ == metadata) return nullptr;
    if (field_ == "shape") return &fields_.shape;
    return field_ == "data_offsets" ? &fields_.data_offsets : nullptr;
  }

  // Handles a value of a kind that no field takes. If it replaces a tensor's entry, a list or an element of a list,
  // that field is left unset, so that the entry is reported as damaged.
  bool other() {
    if (depth_ == in_header) finish_entry();
    if (Counts* counts = list()) counts->reset();
    return depth_ >= in_header;
  }

  bool descend() {
    if (++depth_ > max_header_depth)
      throw UsageError(fmt::format("damaged: its header is nested more than {} deep", max_header_depth));
    return true;
  }

  void finish_entry() {
    if (name_ != metadata) visit_(name_, fields_);
    fields_ = {};
    field_.clear();
  }

  Visit visit_;
  int depth_ = 0;
  std::string name_;
  std::string field_;
  Fields fields_;
};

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
  StoredTensors tensors;
  const auto shared_path = std::make_shared<const std::filesystem::path>(path);
  HeaderReader reader([&](const std::string& name, const Fields& fields) {
    if (!tensors.emplace(name, parse_entry(name, fields, shared_path, prefix + header_bytes, size)).second)
      throw UsageError(fmt::format("damaged: it holds the tensor '{}' twice", name));
  });
  if (!json::sax_parse(read_at(path, prefix, header_bytes), &reader))
    throw UsageError("not a safetensors file, or damaged: its header is not a JSON object");
  return tensors;
}

void write_safetensors(const HostTensors& tensors, const std::function<void(std::string_view)>& write) {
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
  write({reinterpret_cast<const char*>(&header_bytes), sizeof header_bytes});
  write(text);
  for (const auto& [name, tensor] : tensors) {
    write({reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()});
  }
}

}  // namespace attnjit::tools
