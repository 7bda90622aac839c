#include "call/call.hpp"

#include <bit>

#include "attention/addressing/tensors.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::detail {
namespace {

constexpr std::int64_t short_row_keys = 2048;
constexpr std::int64_t short_sequence_queries = 32;
constexpr std::int64_t short_sequence_keys = 512;
constexpr std::int64_t max_tma_stride = std::int64_t{1} << 39;

bool has_lengths(CallTensors tensors) {
  return std::ranges::any_of(tensors, [](const NamedTensor& tensor) {
    return (tensor.form == Form::boundaries || tensor.form == Form::lengths || tensor.form == Form::pages) &&
           tensor.view.given();
  });
}

bool is_beyond_tma(const NamedTensor& tensor) {
  double span = 0;
  for (int axis = 0; axis < 3; ++axis)
    span += static_cast<double>(tensor.stride(axis)) * static_cast<double>(tensor.length(axis) - 1);
  return span * size_of(tensor.view.dtype) >= attention::MappedTensor::max_ragged_bytes;
}

bool has_aligned_pages(CallTensors all) {
  const NamedTensor* values = find(all, "v");
  return all[1].length(1) % attention::page_granule == 0 && !is_beyond_tma(all[1]) &&
         (values == nullptr || !is_beyond_tma(*values));
}

std::int64_t batch_of(CallTensors tensors) {
  const NamedTensor* boundaries = find(tensors, "cu_seqlens_q");
  return boundaries == nullptr ? tensors[0].length(0)
                               : std::clamp<std::int64_t>(boundaries->length(3), 2, max_length) - 1;
}

std::int64_t average_queries(CallTensors tensors) {
  return ceil_div(std::min(tensors[0].length(1), max_length),
                  find(tensors, "cu_seqlens_q") == nullptr ? 1 : batch_of(tensors));
}

// `keys` is that of one sequence.
Decode classify_decode(CallTensors tensors, std::int64_t keys) {
  constexpr double few_keys = 0x1p17;
  constexpr std::int64_t most_queries = 16;
  constexpr int few_rows = 16;
  constexpr int many_rows = 64;
  const std::int64_t batch = batch_of(tensors);
  const std::int64_t queries = average_queries(tensors);
  if (queries > most_queries || queries < 0) return {};
  const auto group =
      std::clamp<std::int64_t>(tensors[0].length(2) / std::max<std::int64_t>(tensors[1].length(2), 1), 1, many_rows);
  const int heads = static_cast<int>(std::bit_ceil<std::uint64_t>(group));
  return {
      heads, heads * std::max<std::int64_t>(queries, 1) <= few_rows ? few_rows : many_rows,
      static_cast<double>(keys) * static_cast<double>(batch) * static_cast<double>(tensors[1].length(2)) <= few_keys};
}

bool has_aligned_strides(const NamedTensor& tensor, CallTensors all) {
  const ConstTensor& view = tensor.view;
  if (tensor.empty()) return true;
  const int bytes = size_of(view.dtype);
  const int chunk = ir::chunk_bytes / bytes;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = tensor.stride(axis);
    const std::int64_t most =
        axis == 1 && tensor.is_matrix() ? tile::GlobalMatrix::max_row_stride / bytes : max_tma_stride - 1;
    if (stride < 0 || stride > most || (stride & (chunk - 1)) != 0) return false;
  }
  // For a pool, it is the page table's class that says so.
  const auto is_pool = [&] { return tensor.form >= Form::keys && find(all, "page_table") != nullptr; };
  if (tensor.is_matrix() && is_beyond_tma(tensor) && has_lengths(all) && !is_pool()) return false;
  return tensor.stride(3) == 1 && reinterpret_cast<std::uintptr_t>(view.data) % ir::chunk_bytes == 0;
}

}  // namespace

runtime::Region NamedTensor::region() const {
  if (empty()) return {.name = name};
  const auto start = reinterpret_cast<std::uintptr_t>(view.data);
  runtime::Region region{name, start, start + size_of(view.dtype), role == Role::output};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? region.begin : region.end) += reach;
  }
  return region;
}

const NamedTensor* find(CallTensors tensors, std::string_view name) {
  const auto found = std::ranges::find_if(
      tensors, [&](const NamedTensor& tensor) { return tensor.name == name && tensor.presence != Presence::indexed; });
  return found != tensors.end() && found->view.given() ? &*found : nullptr;
}

TensorClass classify(const NamedTensor& tensor, CallTensors all) {
  if (tensor.form == Form::pages) return {tensor.view.dtype, has_aligned_pages(all) ? Strides::aligned : Strides::any};
  const bool is_read_by_score = (tensor.form == Form::bias || tensor.form == Form::mask) && tensor.role == Role::input;
  const bool one_row = is_read_by_score && tensor.length(2) == 1;
  const bool may_be_wide = tensor.is_matrix() || (is_read_by_score && tensor.form == Form::bias && !one_row);
  return {tensor.view.dtype, may_be_wide && has_aligned_strides(tensor, all) ? Strides::aligned : Strides::any,
          one_row};
}

ProblemClass classify(CallTensors tensors) {
  ProblemClass problem;
  std::int64_t keys = tensors[1].length(1);
  for (const NamedTensor& tensor : tensors) {
    if (!tensor.view.given()) continue;
    if (tensor.presence == Presence::indexed) {
      IndexedClass& indexed =
          problem.indexed.emplace(tensor.name, IndexedClass{tensor.view.dtype, tensor.view.shape.rank()}).first->second;
      indexed.has_gradient = tensor.role == Role::output;
      continue;
    }
    const TensorClass kind = classify(tensor, tensors);
    if (tensor.is_matrix() ? kind.strides == Strides::any : tensor.presence == Presence::extra)
      problem.tensors.emplace(tensor.name, kind);
    if (tensor.form == Form::pages) keys = std::min(keys, max_length) * std::min(tensor.length(3), max_length);
    if (tensor.name == "cu_seqlens_k") keys /= std::max<std::int64_t>(tensor.length(3) - 1, 1);
  }
  problem.length = keys <= short_row_keys ? Length::short_rows : Length::long_rows;
  if (tensors[3].role == Role::output) problem.decode = classify_decode(tensors, keys);
  if (find(tensors, "do") != nullptr)
    problem.short_sequences = keys <= short_sequence_keys && average_queries(tensors) <= short_sequence_queries;
  return problem;
}

}  // namespace attnjit::detail
