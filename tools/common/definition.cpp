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
  return tensor.given() ? read_integer(address_of(tensor, {0, 0, 0, index}), tensor.dtype) : 0;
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
  return read_element(address_of(tensor, index), tensor.dtype);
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
}

std::vector<Sequence> Definition::sequences() const {
  const Extras& extras = call.extras;
  const std::int64_t count = extras.cu_seqlens_q.given() ? extras.cu_seqlens_q.shape[0] - 1 : call.q.shape[0];
  std::vector<Sequence> result;
  for (std::int64_t batch = -1; batch <= count; ++batch) {
    const bool real = batch >= 0 && batch < count;
    const auto rows = [&](const ConstTensor& boundaries, std::int64_t all) -> Interval {
      if (!boundaries.given()) return {0, real ? all : 0};
      const auto boundary = [&](std::int64_t n) { return std::clamp<std::int64_t>(integer(boundaries, n), 0, all); };
      return {batch < 0 ? 0 : boundary(batch), batch == count ? all : boundary(batch + 1)};
    };
    Sequence sequence{real ? batch : -1, rows(extras.cu_seqlens_q, length(call.q, 1)),
                      rows(extras.cu_seqlens_k, length(call.k, 1))};
    if (real) sequence.length = sequence.keys.size();
    if (real && extras.seqlens_k.given())
      sequence.length = std::clamp<std::int64_t>(integer(extras.seqlens_k, batch), 0, sequence.length);
    if (sequence.queries.size() + sequence.keys.size() > 0) result.push_back(sequence);
  }
  return result;
}

std::int64_t Definition::position(const Sequence& sequence, std::int64_t row) const {
  return config.mask.align == Align::top_left ? row : row + sequence.length - sequence.queries.size();
}

Interval Definition::keys_seen(const Sequence& sequence, std::int64_t row) const {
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

Score Definition::score(const Sequence& sequence, std::int64_t head, std::int64_t row, std::int64_t key,
                        double dot) const {
  const Extras& extras = call.extras;
  const Index index{sequence.batch, head, row, key};
  if (extras.mask.given() && element(extras.mask, index) == 0) return {.logit = -infinity};
  Score score{scale_ * dot, scale_};
  if (config.softcap != 0) {
    const double capped = std::tanh(score.logit / config.softcap);
    score = {config.softcap * capped, scale_ * (1 - capped * capped)};
  }
  if (extras.alibi_slopes.given()) {
    score.logit -= element(extras.alibi_slopes, {0, 0, sequence.batch, head}) *
                   static_cast<double>(std::abs(position(sequence, row) - key));
  }
  if (extras.bias.given()) score.logit += element(extras.bias, index);
  if (config.dropout != 0) score.kept = is_dropped(index) ? 0 : 1 / (1 - static_cast<double>(config.dropout));
  return score;
}

double Definition::sink(const Sequence& sequence, std::int64_t head) const {
  return call.extras.sinks.given() && sequence.batch >= 0 ? element(call.extras.sinks, {0, 0, 0, head}) : -infinity;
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
