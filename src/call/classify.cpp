#include "call/classify.hpp"

#include <array>
#include <bit>

#include "attention/addressing/tensors.hpp"
#include "attention/problem/problem.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::detail {
namespace {

constexpr std::int64_t short_row_keys = 2048;
constexpr std::int64_t short_sequence_queries = 32;
constexpr std::int64_t short_sequence_keys = 512;
// A forward call with fewer rows is over so soon that smaller tiles aren't worth compiling another plan.
constexpr double fewest_short_rows = 2048;
// With no more rows than this, tiles of queries leave most of a large GPU idle.
constexpr double very_few_rows = 4096;
constexpr std::int64_t max_tma_stride = std::int64_t{1} << 39;

// TMA has to clip its loads of such a call's tensors at places that only the device knows.
bool has_lengths(CallTensors tensors) {
  return find(tensors, TensorId::key_indices) != nullptr || std::ranges::any_of(tensors, [](const NamedTensor& tensor) {
           return tensor.view.given() && tensor.is_built_in() && tensor.info().locates_sequences();
         });
}

bool is_beyond_tma(const NamedTensor& tensor, int unit = ir::chunk_bytes) {
  double span = 0;
  for (int axis = 0; axis < 3; ++axis)
    span += static_cast<double>(tensor.stride(axis)) * static_cast<double>(tensor.length(axis) - 1);
  return span * size_of(tensor.view.dtype) / unit >= attention::MappedTensor::max_ragged_units;
}

bool has_aligned_pages(CallTensors all) {
  const NamedTensor* values = find(all, TensorId::v);
  const NamedTensor& keys = entry_of(all, TensorId::k);
  return keys.length(1) % attention::page_granule == 0 && !is_beyond_tma(keys) &&
         (values == nullptr || !is_beyond_tma(*values));
}

std::int64_t batch_of(CallTensors tensors) {
  const NamedTensor* boundaries = find(tensors, TensorId::cu_seqlens_q);
  return boundaries == nullptr ? entry_of(tensors, TensorId::q).length(0)
                               : std::clamp<std::int64_t>(boundaries->length(3), 2, max_length) - 1;
}

std::int64_t average_queries(CallTensors tensors) {
  return ceil_div(std::min(entry_of(tensors, TensorId::q).length(1), max_length),
                  find(tensors, TensorId::cu_seqlens_q) == nullptr ? 1 : batch_of(tensors));
}

double rows_of_all_heads(CallTensors tensors) {
  return static_cast<double>(average_queries(tensors)) * static_cast<double>(batch_of(tensors)) *
         static_cast<double>(entry_of(tensors, TensorId::q).length(2));
}

std::int64_t group_of(CallTensors tensors) {
  return entry_of(tensors, TensorId::q).length(2) / std::max<std::int64_t>(entry_of(tensors, TensorId::k).length(2), 1);
}

// Returns the tiles of a decode whose sequences have this many queries.
Decode decode_of(CallTensors tensors, std::int64_t queries) {
  constexpr int few_rows = 16;
  constexpr int many_rows = 64;
  const auto group = std::clamp<std::int64_t>(group_of(tensors), 1, many_rows);
  const int heads = static_cast<int>(std::bit_ceil<std::uint64_t>(group));
  return {heads, heads * std::max<std::int64_t>(queries, 1) <= few_rows ? few_rows : many_rows};
}

// Classifies a forward call by how few queries it has. `keys` is the number of keys in one sequence.
Decode classify_decode(CallTensors tensors, std::int64_t keys) {
  constexpr double few_keys = 0x1p17;
  constexpr std::int64_t most_queries = 16;
  const std::int64_t batch = batch_of(tensors);
  const std::int64_t kv_heads = entry_of(tensors, TensorId::k).length(2);
  const std::int64_t queries = average_queries(tensors);
  if (queries > most_queries || queries < 0) return {};
  Decode decode = decode_of(tensors, queries);
  decode.few_keys = static_cast<double>(keys) * static_cast<double>(batch) * static_cast<double>(kv_heads) <= few_keys;
  return decode;
}

// Returns whether a forward call has many more keys than queries, or has many keys and too few tiles for a large GPU.
// With pages it makes no difference to the schedule, so it is left false, which saves a server compiling another plan.
bool has_few_queries(CallTensors tensors, std::int64_t keys) {
  constexpr std::int64_t keys_per_query = 8;
  constexpr std::int64_t fewest_keys = 512;
  constexpr double few_rows = 13000;
  if (find(tensors, TensorId::page_table) != nullptr) return false;
  return (keys >= fewest_keys && keys / keys_per_query >= average_queries(tensors)) ||
         (keys > short_row_keys / 2 &&
          rows_of_all_heads(tensors) <= (keys > short_row_keys ? few_rows : very_few_rows));
}

// With few queries, the heads of a group share their tiles.
bool has_paired_tiles(CallTensors tensors, bool few_queries) {
  constexpr std::int64_t tile_rows = 128;
  constexpr std::int64_t many_tiles = 128;
  const std::int64_t heads = few_queries ? std::min(group_of(tensors), max_length) : 1;
  const std::int64_t tiles = ceil_div(average_queries(tensors) * heads, tile_rows);
  return tiles >= many_tiles || (few_queries && tiles % 2 == 0);
}

// Sharing the loads of keys pays sooner where they are the widest, or where TMA is slow because rows start in the
// middle of a sector. The latter gains so much that one of a few tiles may be left without a partner.
bool has_costly_keys(CallTensors tensors, std::int64_t keys) {
  constexpr std::int64_t tile_rows = 128;
  constexpr std::int64_t most_unpaired_queries = 576;
  const std::int64_t columns = entry_of(tensors, TensorId::k).length(3);
  const std::int64_t queries = average_queries(tensors);
  if (queries <= most_unpaired_queries) return false;
  if (attention::straddles_sectors(columns)) return keys > tile_rows;
  return columns > 192 && columns <= 256 && keys > short_sequence_keys && ceil_div(queries, tile_rows) % 2 == 0;
}

// Returns the least of the bounds that holds this many rows, or 0 if none does.
int bound_of(std::int64_t rows, std::span<const int> bounds) {
  const auto found = std::ranges::lower_bound(bounds, std::max<std::int64_t>(rows, 1));
  return found == bounds.end() ? 0 : *found;
}

bool is_dense(CallTensors tensors) {
  return std::ranges::none_of(std::array{TensorId::cu_seqlens_q, TensorId::cu_seqlens_k, TensorId::page_table},
                              [&](TensorId id) { return find(tensors, id) != nullptr; });
}

void classify_dense_shape(ProblemClass& problem, CallTensors tensors, std::int64_t keys, bool is_forward) {
  const double rows = rows_of_all_heads(tensors);
  if (!is_forward || rows >= fewest_short_rows) problem.short_keys = bound_of(keys, attention::Hints::key_bounds);
  if (!is_forward) {
    constexpr double many_keys = 32768;
    const double streams =
        static_cast<double>(batch_of(tensors)) * static_cast<double>(entry_of(tensors, TensorId::k).length(2));
    problem.few_queries = rows <= very_few_rows;
    problem.medium_rows = keys > short_row_keys && keys <= 3 * short_row_keys;
    problem.grouped_heads = group_of(tensors) > 1 && streams * static_cast<double>(keys) >= many_keys;
    return;
  }
  if (rows >= fewest_short_rows && !problem.few_queries)
    problem.short_queries = bound_of(average_queries(tensors), attention::Hints::query_bounds);
  problem.grouped_heads = problem.short_queries > 0 && group_of(tensors) > 1;
  problem.paired_tiles = (keys > short_row_keys && has_paired_tiles(tensors, problem.few_queries)) ||
                         (!problem.few_queries && has_costly_keys(tensors, keys));
}

// Only the shapes of the latent schedule count. A plan for any other stays valid for a v that lies elsewhere, even if
// it was classified with one buffer standing in for both k and v.
bool is_latent(CallTensors tensors) {
  const bool is_usual = find(tensors, TensorId::key_indices) == nullptr && find(tensors, TensorId::k_rope) == nullptr;
  constexpr int widest_ordinary_values = 384;
  return entry_of(tensors, TensorId::k).length(3) > (is_usual ? 512 : widest_ordinary_values) &&
         entry_of(tensors, TensorId::v).length(3) > widest_ordinary_values && has_values_in_keys(tensors);
}

bool starts(const NamedTensor& part, const NamedTensor& whole) {
  bool same = part.view.data == whole.view.data && part.length(3) <= whole.length(3);
  for (int axis = 0; axis < attention::tensor_axes; ++axis) same = same && part.stride(axis) == whole.stride(axis);
  return same;
}

// Returns how many keys a sequence has room for, on average.
std::int64_t average_keys(CallTensors tensors) {
  std::int64_t keys = entry_of(tensors, TensorId::k).length(1);
  if (const NamedTensor* boundaries = find(tensors, TensorId::cu_seqlens_k))
    keys /= std::max<std::int64_t>(boundaries->length(3) - 1, 1);
  if (const NamedTensor* pages = find(tensors, TensorId::page_table))
    keys = std::min(keys, max_length) * std::min(pages->length(3), max_length);
  return keys;
}

bool has_large_pool(CallTensors tensors) {
  return find(tensors, TensorId::page_table) != nullptr && !has_aligned_pages(tensors) && suits_large_pool(tensors);
}

bool has_large_groups(CallTensors tensors) {
  constexpr int large_group = 128;
  return group_of(tensors) % large_group == 0;
}

void classify_latent(ProblemClass& problem, CallTensors tensors, bool is_forward) {
  problem.joined_gradients = has_joined_gradients(tensors) && is_latent(tensors);
  const bool has_lists = find(tensors, TensorId::key_indices) != nullptr && find(tensors, TensorId::dout) != nullptr;
  problem.values_in_keys = (is_forward || has_lists || problem.joined_gradients) && is_latent(tensors);
  problem.large_groups = is_forward && problem.values_in_keys && has_large_groups(tensors);
}

bool has_aligned_strides(const NamedTensor& tensor, CallTensors all) {
  const ConstTensor& view = tensor.view;
  if (tensor.empty()) return true;
  const int bytes = size_of(view.dtype);
  const int chunk = ir::chunk_bytes / bytes;
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = tensor.stride(axis);
    const std::int64_t most =
        axis == 1 && tensor.info().is_matrix() ? tile::GlobalMatrix::max_row_stride / bytes : max_tma_stride - 1;
    if (stride < 0 || stride > most || (stride & (chunk - 1)) != 0) return false;
  }
  // A pool that is too large for TMA still counts as aligned here, because the page table's class records that instead.
  const auto is_pool = [&] { return tensor.info().side == Side::keys && find(all, TensorId::page_table) != nullptr; };
  if (tensor.info().is_matrix() && is_beyond_tma(tensor) && has_lengths(all) && !is_pool()) return false;
  return tensor.stride(3) == 1 && reinterpret_cast<std::uintptr_t>(view.data) % ir::chunk_bytes == 0;
}

}  // namespace

bool suits_large_pool(CallTensors tensors) {
  constexpr int unit = attention::MappedTensor::large_pool_unit;
  return entry_of(tensors, TensorId::k).length(1) % attention::page_granule == 0 &&
         std::ranges::all_of(std::array{TensorId::k, TensorId::v}, [&](TensorId id) {
           const NamedTensor& pool = entry_of(tensors, id);
           const std::int64_t strides = pool.stride(0) | pool.stride(1) | pool.stride(2);
           return strides % (unit / size_of(pool.view.dtype)) == 0 && !is_beyond_tma(pool, unit);
         });
}

bool has_values_in_keys(CallTensors tensors) {
  return starts(entry_of(tensors, TensorId::v), entry_of(tensors, TensorId::k));
}

bool has_joined_gradients(CallTensors tensors) {
  const NamedTensor* dv = find(tensors, TensorId::dv);
  return dv != nullptr && starts(*dv, entry_of(tensors, TensorId::dk));
}

TensorClass classify(const NamedTensor& tensor, CallTensors all) {
  const DType dtype = tensor.view.dtype;
  if (tensor.is(TensorId::page_table)) return {dtype, has_aligned_pages(all) ? Strides::aligned : Strides::any};
  const bool one_row = tensor.info().axes == Axes::scores && !tensor.is_output() && tensor.length(2) == 1;
  const bool may_be_wide = tensor.info().is_matrix() || (tensor.is(TensorId::bias) && !one_row);
  return {dtype, may_be_wide && has_aligned_strides(tensor, all) ? Strides::aligned : Strides::any, one_row};
}

ProblemClass classify(CallTensors tensors) {
  ProblemClass problem;
  bool is_forward = false;
  for (const NamedTensor& tensor : tensors) {
    if (tensor.is(TensorId::o)) is_forward = tensor.is_output();
    if (!tensor.view.given()) continue;
    if (!tensor.is_built_in()) {
      IndexedClass& indexed =
          problem.indexed.emplace(tensor.name, IndexedClass{tensor.view.dtype, tensor.view.shape.rank()}).first->second;
      indexed.has_gradient |= tensor.is_output();
      continue;
    }
    const TensorClass kind = classify(tensor, tensors);
    if (tensor.role.presence == Presence::extra || (tensor.info().is_matrix() && kind.strides == Strides::any))
      problem.tensors.emplace(tensor.name, kind);
  }
  problem.large_pool = is_forward && has_large_pool(tensors);
  classify_latent(problem, tensors, is_forward);
  // Each query is then a tile to itself, however long its sequence is.
  if (problem.joined_gradients || find(tensors, TensorId::key_indices) != nullptr) {
    problem.decode = decode_of(tensors, 1);
    return problem;
  }
  const std::int64_t keys = average_keys(tensors);
  problem.length = keys <= short_row_keys ? Length::short_rows : Length::long_rows;
  if (is_forward) problem.decode = classify_decode(tensors, keys);
  problem.few_queries = is_forward && problem.decode == Decode{} && has_few_queries(tensors, keys);
  if (find(tensors, TensorId::dout) != nullptr)
    problem.short_sequences = keys <= short_sequence_keys && average_queries(tensors) <= short_sequence_queries;
  if (is_dense(tensors) && problem.decode == Decode{}) classify_dense_shape(problem, tensors, keys, is_forward);
  return problem;
}

}  // namespace attnjit::detail
