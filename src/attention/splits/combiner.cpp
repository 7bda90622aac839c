#include "attention/splits/combiner.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

Partial merge_splits(const Combiner& combiner, const CutRow& row, const Value& column, const Value& sharing) {
  ir::Builder& builder = combiner.context.builder;
  const Variable base(builder, Value(-infinity));
  const Variable rest(builder, Value(0.0F));
  std::vector<Variable> sums;
  while (std::ssize(sums) < combiner.columns) sums.emplace_back(builder, Value(0.0F));
  const auto current = [&] { return Partial{{base, rest}, {sums.begin(), sums.end()}}; };
  const auto absorb = [&](std::vector<Partial> parts) {
    parts.insert(parts.begin(), current());
    const Partial all = merged(parts);
    base.set(all.lse.base);
    rest.set(all.lse.rest);
    for (std::size_t n = 0; n < sums.size(); ++n) sums[n].set(all.columns[n]);
  };

  builder.repeat(ceil_div(row.splits, sharing * combiner.in_flight), [&](const Value& round) {
    std::vector<Partial> parts;
    for (int n = 0; n < combiner.in_flight; ++n) {
      const Value split = (round * combiner.in_flight + n) * sharing + (builder.lane() & (sharing - 1));
      parts.push_back(
          combiner.partials.load(row.place + split * row.stride, column, combiner.columns, split < row.splits));
    }
    if (!has_segments(combiner.context.variant, combiner.context.tiling)) return absorb(parts);
    for (const Partial& part : parts) absorb({part});
  });
  for (int bit = 1; bit < Combiner::most_sharing; bit *= 2) {
    builder.when(bit < sharing, [&] {
      Partial other = current();
      other.lse = {builder.shuffle_xor(base, bit), builder.shuffle_xor(rest, bit)};
      for (Value& value : other.columns) value = builder.shuffle_xor(value, bit);
      absorb({other});
    });
  }
  return current();
}

void store_piece(const KernelContext& context, const CutRow& row, const Value& column,
                 const std::vector<Value>& numbers, const Value& wanted) {
  const Variant& variant = context.variant;
  const DType dtype = variant.out_dtype;
  const int count = static_cast<int>(numbers.size());
  const int together = variant.is_aligned(TensorId::o) ? std::min(count, ir::chunk_bytes / size_of(dtype)) : 1;
  for (int n = 0; n < count; n += together) {
    const Value address = TensorArguments(context, TensorId::o).address({row.batch, row.query, row.head, column + n});
    const Value stores = wanted & (column + n < variant.head_dim_v);
    if (together == 1) {
      store_element(context.builder, address, numbers[n], dtype, stores);
      continue;
    }
    std::vector<Value> words;
    for (int at = n; at < n + together; at += 4 / size_of(dtype))
      words.push_back(dtype == DType::f32 ? numbers[at] : pack(numbers[at], numbers[at + 1], dtype));
    context.builder.store_global(address, words, together * size_of(dtype), stores);
  }
}

}  // namespace

void Combiner::combine(const CutRow& row, const Value& piece, const Value& bits, const Value& wanted) const {
  const Value column = piece * columns;
  const Value sharing = bits.is(0) ? 1 : Value(1) << bits;
  const Value stores = wanted & ((context.builder.lane() & (sharing - 1)) == 0);
  const Partial result = merge_splits(*this, row, column, sharing);
  store_piece(context, row, column, result.columns, stores);
  LseTensors(context).store({row.batch, row.head, row.query}, result.lse, stores & (column == 0));
}

}  // namespace attnjit::attention
