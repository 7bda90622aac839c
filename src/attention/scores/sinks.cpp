#include "attention/scores/sinks.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

std::vector<LogSum> sinks_of(const KernelContext& context, const Head& heads, const Value& first_query,
                             const Value& row, const Value& counts) {
  const Head head = heads.head_in(row);
  std::vector<LogSum> parts;
  const auto add = [&](TensorId sinks, const std::vector<Value>& indices) {
    parts.push_back({select(head.sequence.is_real & counts, Lookup(context)(sinks, indices), -infinity)});
  };
  if (context.variant.has(TensorId::sinks)) add(TensorId::sinks, {head.index});
  if (context.variant.has(TensorId::query_sinks))
    add(TensorId::query_sinks, row_indices(head, first_query + heads.query_in(row)));
  return parts;
}

Normaliser with_sinks(const Normaliser& keys, std::vector<LogSum> sinks) {
  if (sinks.empty()) return keys;
  sinks.insert(sinks.begin(), keys.lse);
  const Shares shares = shares_of(sinks);
  return {.inverse_sum = keys.inverse_sum * shares.fractions[0], .lse = shares.total};
}

}  // namespace attnjit::attention
