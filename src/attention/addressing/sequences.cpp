#include "attention/addressing/sequences.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr std::array sides{Side::queries, Side::keys};
// Each of these tensors that a call has gives a sequence one more word, in this order.
constexpr std::array length_tensors{TensorId::seqlens_k, TensorId::seqlens_q, TensorId::leftpad_k};

Value clamp(const Value& value, const Value& low, const Value& high) { return min(max(value, low), high); }

}  // namespace

Sizes Sizes::on_host(ir::ProgramBuilder& program, const Variant& variant) {
  const TensorArguments q(program, TensorId::q);
  const TensorArguments k(program, TensorId::k);
  const Value batch = is_packed(variant, Side::queries)
                          ? TensorArguments(program, boundaries_of(Side::queries)).shape[3] - 1
                          : q.shape[0];
  const Value pages = variant.has(TensorId::page_table)
                          ? select(k.shape[0] > 0, TensorArguments(program, TensorId::page_table).shape[3], 0)
                          : 1;
  return {.batch = batch,
          .slots = batch + Sequences::spare_slots(variant),
          .heads = q.shape[2],
          .kv_heads = k.shape[2],
          .queries = q.shape[1],
          .keys = k.shape[1] * pages,
          .group = q.shape[2] / max(k.shape[2], 1)};
}

Sizes Sizes::in_kernel(const KernelContext& context) {
  const Sizes host = on_host(context.program, context.variant);
  ir::Builder& builder = context.builder;
  const Value batch = builder.parameter("batch", host.batch);
  return {.batch = batch,
          .slots = batch + Sequences::spare_slots(context.variant),
          .heads = builder.parameter("heads", host.heads),
          .kv_heads = builder.parameter("kv_heads", host.kv_heads),
          .queries = builder.parameter("queries", host.queries),
          .keys = builder.parameter("keys", host.keys),
          .group = builder.parameter("group", host.group)};
}

int Sequences::spare_slots(const Variant& variant) {
  return is_packed(variant, Side::queries) || is_packed(variant, Side::keys) ? 2 : 0;
}

int Sequences::word_count(const Variant& variant) {
  int count = 1;
  for (const TensorId lengths : length_tensors) count += variant.has(lengths) ? 1 : 0;
  for (const Side side : sides) count += is_packed(variant, side) ? 2 : 0;
  return count;
}

std::vector<Value> Sequences::read_words(const Value& slot) const {
  const Value batch = slot - spare_slots(context.variant) / 2;
  Lookup lookup(context);
  std::vector<Value> words{slot};
  for (const Side side : sides) {
    if (!is_packed(context.variant, side)) continue;
    const Value rows = sizes.rows(side);
    const Value begin = select(batch < 0, 0, clamp(lookup(boundaries_of(side), {batch}), 0, rows));
    const Value end = select(batch < sizes.batch, clamp(lookup(boundaries_of(side), {batch + 1}), begin, rows), rows);
    words.insert(words.end(), {begin, end - begin});
  }
  for (const TensorId lengths : length_tensors) {
    if (context.variant.has(lengths)) words.push_back(max(lookup(lengths, {batch}), 0));
  }
  return words;
}

Sequence Sequences::in_slot(const Value& slot) const {
  std::vector<Value> words = read_words(slot);
  for (Value& word : std::span(words).subspan(1)) word = context.builder.broadcast(word);
  return from_words(words);
}

Sequence Sequences::from_words(std::span<const Value> words) const {
  const Variant& variant = context.variant;
  const bool has_spares = spare_slots(variant) > 0;
  const Value batch = words[0] - spare_slots(variant) / 2;
  const Value is_real = has_spares ? within(batch, sizes.batch) : true;

  std::size_t next = 1;
  const auto rows_of = [&](Side side) {
    Rows rows{.count = 0, .extent = sizes.rows(side)};
    if (is_packed(variant, side)) {
      rows.first = words[next++];
      rows.extent = words[next++];
    }
    rows.count = select(is_real, rows.extent, 0);
    return rows;
  };
  Rows queries = rows_of(Side::queries);
  Rows keys = rows_of(Side::keys);
  if (variant.has(TensorId::seqlens_k)) keys.count = min(keys.count, words[next++]);
  if (variant.has(TensorId::seqlens_q)) queries.count = min(queries.count, words[next++]);
  if (variant.has(TensorId::leftpad_k)) {
    const Value padding = min(keys.count, words[next++]);
    keys = {.first = keys.first + padding, .count = keys.count - padding, .extent = keys.extent - padding};
  }
  return {.words = {words.begin(), words.begin() + word_count(variant)},
          .batch = select(is_real, batch, 0),
          .is_real = is_real,
          .queries = queries,
          .keys = keys,
          .diagonal = variant.align == Align::top_left ? 0 : keys.count - queries.count};
}

TileNumbers::TileNumbers(const Variant& variant, const Sizes& sizes, Side side, int tile_rows)
    : packed_(is_packed(variant, side)),
      side_(side),
      tile_rows_(tile_rows),
      per_sequence_(ceil_div(sizes.rows(side), tile_rows)),
      count_(packed_ ? sizes.rows(side) / tile_rows + sizes.slots : sizes.batch * per_sequence_) {}

Value TileNumbers::operator()(const Head& head, const Value& tile) const {
  const Sequence& sequence = head.sequence;
  const Value first =
      packed_ ? sequence.rows(side_).first / tile_rows_ + sequence.slot() : sequence.batch * per_sequence_;
  return head.index * count_ + first + tile;
}

}  // namespace attnjit::attention
