#include "attention/visibility.hpp"

#include <limits>

namespace attnjit::attention {

Visibility::Visibility(ir::Builder& builder, const Mask& mask, const Sizes& sizes)
    : builder_(&builder),
      causal_(mask.causal),
      sizes_(sizes),
      diagonal_(mask.align == Align::top_left ? Value(0) : sizes.keys - sizes.queries) {}

Value Visibility::last_key_seen(const Value& query) const {
  return causal_ ? min(query + diagonal_, sizes_.keys - 1) : sizes_.keys - 1;
}

Value Visibility::first_query_seeing(const Value& key) const { return causal_ ? max(key - diagonal_, 0) : 0; }

KeyBlocks Visibility::key_blocks(const Span& queries, int block_size) const {
  const Value last_key = last_key_seen(min(queries.last(), sizes_.queries - 1));
  const Value sees_nothing = last_key < 0;
  const Value last = last_key / block_size;
  return {.last = select(sees_nothing, sizes_.keys / block_size + 1, last),
          .count = select(sees_nothing, 1, last + 1),
          .size = block_size};
}

void Visibility::apply(const ScoreBlock& scores) const {
  builder_->when(scores.keys().last() > last_key_seen(scores.queries().first), [&] {
    builder_->comment("Mask");
    scores.update([&](const Value& score, const Position& at) {
      return select(at.key <= last_key_seen(at.query), score, -std::numeric_limits<float>::infinity());
    });
  });
}

}  // namespace attnjit::attention
