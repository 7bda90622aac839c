#include "common/planes.hpp"

#include <algorithm>
#include <random>

#include "support/number_formats.hpp"

namespace attnjit::tools {
namespace {

// Chooses about this share of the indices below `count` at random, and always the first and the last.
std::vector<std::int64_t> sample(std::int64_t count, double share) {
  std::mt19937_64 generator(count);
  std::bernoulli_distribution chosen(std::min(share, 1.0));
  std::vector<std::int64_t> indices;
  for (std::int64_t index = 0; index < count; ++index) {
    if (chosen(generator) || index == 0 || index == count - 1) indices.push_back(index);
  }
  return indices;
}

// Returns a row of k or v after any descales of its groups of columns.
Row cached_row(const HostCall& call, const ConstTensor& cache, const Index& place) {
  Row row = row_of(cache, place[1], place[2], place[3]);
  const ConstTensor& descales = call.extras.kv_group_descale;
  for (std::int64_t column = 0; descales.given() && column < std::ssize(row); ++column) {
    const double factor = element(descales, {place[1], place[2], place[3], column / attention::descale_group});
    row[column] = from_half(to_half(static_cast<float>(row[column] * factor), call.q.dtype), call.q.dtype);
  }
  return row;
}

}  // namespace

Row row_of(const ConstTensor& tensor, std::int64_t first, std::int64_t second, std::int64_t third) {
  Row values(length(tensor, 3));
  for (std::int64_t column = 0; column < std::ssize(values); ++column)
    values[column] = element(tensor, {first, second, third, column});
  return values;
}

bool for_planes(const Definition& definition, double effort, const std::function<void(const Plane&)>& visit) {
  const HostCall& call = definition.call;
  const std::vector<Sequence> sequences = definition.sequences();
  const std::int64_t kv_heads = length(call.k, 2);
  const std::int64_t group = length(call.q, 2) / std::max<std::int64_t>(kv_heads, 1);
  double all = 1;
  double least = 1;
  for (const Sequence& sequence : sequences) {
    const auto cost = static_cast<double>(kv_heads * (sequence.length + 1) * (length(call.k, 3) + length(call.v, 3)));
    const auto queries = static_cast<double>(group * sequence.queries.size() + 1);
    all += cost * queries;
    // Reading a KV head costs as much as attending to it from a few dozen rows.
    least += cost * std::min(256.0, queries);
  }
  const std::int64_t count = std::ssize(sequences) * kv_heads;
  const std::vector<std::int64_t> chosen = sample(count, effort / least);
  const double share = effort / all * static_cast<double>(count + 1) / static_cast<double>(chosen.size() + 1);
  for (const std::int64_t index : chosen) {
    const Sequence& sequence = sequences[index / kv_heads];
    const std::int64_t kv_head = index % kv_heads;
    Plane plane{sequence,
                kv_head,
                {kv_head * group, (kv_head + 1) * group},
                sample(sequence.queries.size(), share),
                sample(sequence.keys.size(), share)};
    for (std::int64_t key = 0; key < sequence.length; ++key) {
      const auto [first, second] = definition.place_of_key(sequence, key);
      const Index place{0, first, second, kv_head};
      const auto descaled = [&](const Row& stored, const ConstTensor& of_head, const ConstTensor& of_token) {
        Row row = plane.descaled(stored, of_head);
        for (double& value : row) value *= of_token.given() ? element(of_token, place) : 1;
        return row;
      };
      Row whole_key = cached_row(call, call.k, place);
      if (call.extras.k_rope.given())
        std::ranges::copy(row_of(call.extras.k_rope, first, second, kv_head), std::back_inserter(whole_key));
      plane.keys.emplace_back(descaled(whole_key, call.extras.k_descale, call.extras.k_token_descale));
      plane.values.emplace_back(
          descaled(cached_row(call, call.v, place), call.extras.v_descale, call.extras.v_token_descale));
    }
    visit(plane);
  }
  return effort >= all;
}

}  // namespace attnjit::tools
