#include "common/definition.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace attnjit::tools {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

const void* address_of(const ConstTensor& tensor, const Index& index) {
  return static_cast<const std::byte*>(tensor.data) + offset_of(tensor, index) * size_of(tensor.dtype);
}

std::int64_t integer(const ConstTensor& tensor, std::int64_t index) {
  const bool has_elements = tensor.given() && std::ranges::count(tensor.shape, 0) == 0;
  return has_elements ? read_integer(address_of(tensor, {0, 0, 0, index}), tensor.dtype) : 0;
}

// Batches -1 and `count` stand for the rows before and after all sequences.
Interval rows_of(const ConstTensor& boundaries, std::int64_t all, std::int64_t batch, std::int64_t count) {
  if (!boundaries.given()) return {0, batch >= 0 && batch < count ? all : 0};
  const auto boundary = [&](std::int64_t n) { return std::clamp<std::int64_t>(integer(boundaries, n), 0, all); };
  return {batch < 0 ? 0 : boundary(batch), batch == count ? all : boundary(batch + 1)};
}

// The step of the central differences that give a score function's derivatives.
constexpr double step = 1e-6;

Index to_index(std::span<const int> indices) {
  Index index{};
  std::ranges::copy_backward(indices, index.end());
  return index;
}

std::uint32_t low(std::uint64_t number) { return static_cast<std::uint32_t>(number); }
std::uint32_t high(std::uint64_t number) { return low(number >> 32); }

}  // namespace

std::int64_t offset_of(const ConstTensor& tensor, const Index& index) {
  std::int64_t offset = 0;
  for (int axis = 0, rank = tensor.shape.rank(); axis < rank; ++axis) {
    offset += std::clamp<std::int64_t>(index.at(4 - rank + axis), 0, tensor.shape[axis] - 1) * tensor.strides[axis];
  }
  return offset;
}

double element(const ConstTensor& tensor, const Index& index) {
  if (std::ranges::count(tensor.shape, 0) > 0) return 0;
  const void* address = address_of(tensor, index);
  return is_floating(tensor.dtype) ? read_element(address, tensor.dtype)
                                   : static_cast<double>(read_integer(address, tensor.dtype));
}

std::int64_t length(const ConstTensor& tensor, int axis) {
  const int own = axis + tensor.shape.rank() - 4;
  return own < 0 ? 1 : tensor.shape[own];
}

std::array<std::uint32_t, 4> philox(std::array<std::uint32_t, 4> counter, std::uint64_t seed, int rounds) {
  for (std::uint32_t round = 0; std::cmp_less(round, rounds); ++round) {
    const std::uint64_t first = counter[0] * std::uint64_t{0xD2511F53};
    const std::uint64_t second = counter[2] * std::uint64_t{0xCD9E8D57};
    counter = {high(second) ^ counter[1] ^ (low(seed) + round * 0x9E3779B9), low(second),
               high(first) ^ counter[3] ^ (high(seed) + round * 0xBB67AE85), low(first)};
  }
  return counter;
}

Definition::Definition(const Config& config, const HostCall& call, const RunOptions& options)
    : config(config),
      call(call),
      scale_(config.scale ? *config.scale : 1 / std::sqrt(config.head_dim)),
      seed_(options.seed + integer(call.extras.seed, 0)),
      offset_(options.offset + integer(call.extras.offset, 0)) {
  if (call.extras.scale.given()) scale_ = element(call.extras.scale, {});
  const IndexedClasses tensors = classify(call).indexed;
  if (!config.score_function.empty()) score_function_.emplace(config.score_function, tensors);
  if (!config.mask_function.empty()) mask_function_.emplace(config.mask_function, tensors);
  read_ = [&call](const std::string& tensor, std::span<const int> indices) {
    return element(call.extras.tensors.at(tensor), to_index(indices));
  };
}

std::vector<Sequence> Definition::sequences() const {
  const Extras& extras = call.extras;
  const std::int64_t count = extras.cu_seqlens_q.given() ? extras.cu_seqlens_q.shape[0] - 1 : call.q.shape[0];
  const std::int64_t pages =
      extras.page_table.given() ? std::min<std::int64_t>(call.k.shape[0], 1) * length(extras.page_table, 3) : 1;
  std::vector<Sequence> result;
  for (std::int64_t batch = -1; batch <= count; ++batch) {
    const bool real = batch >= 0 && batch < count;
    const auto rows = [&](const ConstTensor& boundaries, std::int64_t all) {
      return rows_of(boundaries, all, batch, count);
    };
    Sequence sequence{real ? batch : -1, rows(extras.cu_seqlens_q, length(call.q, 1)),
                      rows(extras.cu_seqlens_k, length(call.k, 1) * pages)};
    const auto at_most = [&](const ConstTensor& lengths, std::int64_t most) {
      return lengths.given() ? std::clamp<std::int64_t>(integer(lengths, batch), 0, most) : most;
    };
    if (real) {
      const std::int64_t end = at_most(extras.seqlens_k, sequence.keys.size());
      sequence.padding = extras.leftpad_k.given() ? at_most(extras.leftpad_k, end) : 0;
      sequence.length = end - sequence.padding;
      sequence.queries_in_use = at_most(extras.seqlens_q, sequence.queries.size());
    }
    if (sequence.queries.size() + sequence.keys.size() > 0) result.push_back(sequence);
  }
  return result;
}

std::pair<std::int64_t, std::int64_t> Definition::place_of_key(const Sequence& sequence, std::int64_t key) const {
  const std::int64_t row = sequence.padding + key;
  if (!call.extras.page_table.given()) return {sequence.batch, sequence.keys.begin + row};
  const std::int64_t size = call.k.shape[1];
  return {std::llrint(element(call.extras.page_table, {0, 0, sequence.batch, row / size})), row % size};
}

std::int64_t Definition::position(const Sequence& sequence, std::int64_t row) const {
  return config.mask.align == Align::top_left ? row : row + sequence.length - sequence.queries_in_use;
}

Interval Definition::keys_seen(const Sequence& sequence, std::int64_t row) const {
  if (row >= sequence.queries_in_use) return {};
  const Mask& mask = config.mask;
  const std::int64_t q = position(sequence, row);
  Interval seen{0, sequence.length};
  if (mask.causal) seen.end = std::min(seen.end, q + 1);
  if (mask.window.left >= 0) seen.begin = std::max(seen.begin, q - mask.window.left);
  if (mask.window.right >= 0) seen.end = std::min(seen.end, q + mask.window.right + 1);
  if (mask.chunk == 0) return seen;
  const std::int64_t start = q - q % mask.chunk;
  return q < 0 ? Interval{} : Interval{std::max(seen.begin, start), std::min(seen.end, start + mask.chunk)};
}

HostFunction::Point Definition::point(const Sequence& sequence, const Index& index, double score) const {
  return {score, static_cast<int>(index[0]), static_cast<int>(index[1]), static_cast<int>(position(sequence, index[2])),
          static_cast<int>(index[3])};
}

bool Definition::is_chosen(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key) const {
  const ConstTensor& lists = call.extras.key_indices;
  const std::int64_t kv_head = head / (length(call.q, 2) / length(call.k, 2));
  for (std::int64_t entry = 0; entry < length(lists, 3); ++entry) {
    const Index index{sequence.batch, sequence.queries.begin + row, kv_head, entry};
    if (read_integer(address_of(lists, index), lists.dtype) == key / config.mask.index_block) return true;
  }
  return false;
}

bool Definition::is_visible(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key) const {
  const Extras& extras = call.extras;
  const Index index{sequence.batch, head, row, key};
  if (extras.key_indices.given() && !is_chosen(sequence, head, row, key)) return false;
  const int size = config.mask.block_size;
  const double block =
      extras.block_mask.given() ? element(extras.block_mask, {sequence.batch, head, row / size, key / size}) : 1;
  if (block == 0 || block == 2) return block == 2;
  return (!extras.mask.given() || element(extras.mask, index) != 0) &&
         (!mask_function_ || (*mask_function_)(point(sequence, index, 0), read_) != 0);
}

void Definition::for_tensor_slopes(const Sequence& sequence, const Index& index, const Score& score,
                                   const std::function<void(const std::string&, const Index&, double)>& visit) const {
  if (call.dbias.given()) visit(std::string(name_of(TensorId::dbias)), index, 1);
  if (!score_function_ || call.gradients.empty()) return;
  std::vector<std::pair<std::string, Index>> reads;
  const auto nudged = [&](std::size_t which, double by) {
    reads.clear();
    return (*score_function_)(point(sequence, index, score.capped),
                              [&](const std::string& tensor, std::span<const int> indices) {
                                reads.emplace_back(tensor, to_index(indices));
                                return read_(tensor, indices) + (reads.size() == which + 1 ? by : 0);
                              });
  };
  nudged(0, 0);
  for (std::size_t n = 0; n < reads.size(); ++n) {
    if (!call.gradients.contains(reads[n].first)) continue;
    const double slope = (nudged(n, step) - nudged(n, -step)) / (2 * step);
    visit(gradient_name(reads[n].first), reads[n].second, slope);
  }
}

Score Definition::score(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key,
                        double dot) const {
  const Extras& extras = call.extras;
  const Index index{sequence.batch, head, row, key};
  if (!is_visible(sequence, head, row, key)) return {.logit = -infinity};
  Score score{scale_ * dot, scale_};
  if (config.softcap != 0) {
    const double capped = std::tanh(score.logit / config.softcap);
    score = {config.softcap * capped, scale_ * (1 - capped * capped)};
  }
  if (score_function_) {
    score.capped = score.logit;
    const auto at = [&](double by) { return (*score_function_)(point(sequence, index, score.capped + by), read_); };
    score.logit = at(0);
    if (score.logit == -infinity) return {.logit = -infinity};
    score.slope *= (at(step) - at(-step)) / (2 * step);
  }
  if (extras.alibi_slopes.given()) {
    score.logit -= element(extras.alibi_slopes, {0, 0, sequence.batch, head}) *
                   static_cast<double>(std::abs(position(sequence, row) - key));
  }
  if (extras.bias.given()) score.logit += element(extras.bias, index);
  if (config.dropout != 0) score.kept = is_dropped(index) ? 0 : 1 / (1 - static_cast<double>(config.dropout));
  return score;
}

std::vector<Sink> Definition::sinks(const Sequence& sequence, std::int64_t head, std::int64_t row) const {
  std::vector<Sink> result;
  const auto add = [&](TensorId id, const ConstTensor& tensor, const Index& index) {
    if (tensor.given() && row < sequence.queries_in_use) result.push_back({element(tensor, index), id, index});
  };
  add(TensorId::sinks, call.extras.sinks, {0, 0, 0, head});
  const std::int64_t batch = call.extras.cu_seqlens_q.given() ? 0 : sequence.batch;
  add(TensorId::query_sinks, call.extras.query_sinks, {0, batch, head, sequence.queries.begin + row});
  return result;
}

bool Definition::is_dropped(const Index& index) const {
  const auto [batch, head, row, key] = index;
  const auto place = [](std::int64_t n) { return static_cast<int>((n & 1) + (n & 8) / 4); };
  const auto stream = philox({low(offset_), high(offset_), low(batch), low(head)}, seed_, 7);
  const auto words = philox({low(key & ~9), low(row & ~9), stream[0], stream[1]}, seed_, 7);
  return std::rotl(words.at(place(row)), 8 * place(key)) <
         std::floor(std::ldexp(static_cast<double>(config.dropout), 32));
}

}  // namespace attnjit::tools
