#include "attention/addressing/key_lists.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

std::optional<KeyList> list_of(const KernelContext& context, const Head& kv_head, const Value& query) {
  if (!context.variant.has_chosen_keys()) return std::nullopt;
  const Sequence& sequence = kv_head.sequence;
  const Value room = context.builder.parameter("list_places", list_places(context.program, context.variant));
  const Value places = select(query < sequence.queries.count, room, 0);
  const int run = context.variant.index_block;
  const auto entry_at = [context, sequence, run, head = kv_head.index, query](const Value& place) {
    return Lookup(context)(TensorId::key_indices, {sequence.batch, sequence.queries.first + query, head, place / run});
  };
  const auto key_of = [keys = sequence.keys.count, places, run](const Value& place, const Value& entry) {
    const Value names_keys = within(place, places) & within(entry, ceil_div(keys, run));
    return select(names_keys, min(entry * run + place % run, keys), keys);
  };
  return KeyList{places, entry_at, key_of};
}

}  // namespace attnjit::attention
