#include "attention/scores/sinks.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

Normaliser with_sinks(const KernelContext& context, const Head& heads, const Value& first_query, const Value& row,
                      const Value& counts, const Normaliser& keys) {
  const Head head = heads.head_in(row);
  std::vector<LogSum> parts{keys.lse};
  const auto add = [&](TensorId sinks, const std::vector<Value>& indices) {
    parts.push_back({select(head.sequence.is_real & counts, Lookup(context)(sinks, indices), -infinity)});
  };
  if (context.variant.has(TensorId::sinks)) add(TensorId::sinks, {head.index});
  if (context.variant.has(TensorId::query_sinks))
    add(TensorId::query_sinks, row_indices(head, first_query + heads.query_in(row)));
  if (parts.size() == 1) return keys;
  const Shares shares = shares_of(parts);
  return {.inverse_sum = keys.inverse_sum * shares.fractions[0], .lse = shares.total};
}

}  // namespace attnjit::attention
