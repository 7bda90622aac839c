#include "attention/scores/sinks.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

Normaliser with_sink(const KernelContext& context, const Head& head, const Value& counts, const Normaliser& row) {
  if (!context.variant.has(TensorId::sinks)) return row;
  const Value sink = select(head.sequence.is_real & counts, Lookup(context)(TensorId::sinks, {head.index}), -infinity);
  const Shares shares = shares_of({row.lse, {sink}});
  return {.inverse_sum = row.inverse_sum * shares.fractions[0], .lse = shares.total};
}

}  // namespace attnjit::attention
