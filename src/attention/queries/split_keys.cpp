#include "attention/queries/split_keys.hpp"

#include "attention/addressing/tensors.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// In the combining kernel, a thread takes four columns of a row and loads eight splits at a time. Up to eight lanes
// share out the splits of those columns.
constexpr int combine_warps = 4;
constexpr int columns_per_thread = 4;
constexpr int splits_in_flight = 8;
constexpr int most_sharing = 8;

// The workspace holds both floats of each `LogSum`.
constexpr int lse_bytes = 8;

// Returns as many splits as fill the device once. If there are many keys, it returns enough to fill it several times,
// which evens out the last round of thread blocks and sequences of different lengths.
Value choose_splits(const KernelContext& context, const Value& tiles_across) {
  const int fewest_keys = 4 * context.tiling.stages * context.tiling.block_n;
  constexpr int many_keys = 2048;
  constexpr int rounds = 4;
  const Variant& variant = context.variant;
  const Sizes sizes = Sizes::on_host(context.program, variant);
  const Value down = max(widen(sizes.batch), sizes.all_queries(variant) / context.tiling.queries());
  const Value tiles = max(down * tiles_across, 1);
  const Value places = context.program.input("multiprocessors", ir::Type::i32) * context.tiling.resident_blocks;
  Value keys = sizes.keys;
  if (variant.window_left && variant.causal)
    keys = min(keys, context.program.input("window_left", ir::Type::i32) + context.tiling.queries());
  const Value once = min(places / tiles, keys / fewest_keys);
  const Value longer = min(ceil_div(rounds * places, tiles), keys / many_keys);
  const Value several = select(longer * tiles >= 2 * places, longer, 1);
  return narrow(min(max(max(once, several), 1), max_splits));
}

}  // namespace

SplitResults::SplitResults(const KernelContext& context, const Value& tiles_across)
    : context_(context),
      count_(context.tiling.splits == 0 ? choose_splits(context, tiles_across) : context.tiling.splits) {
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  const Value rows = sizes.all_queries(context.variant) * sizes.heads * select(count_ > 1, count_, 0);
  outputs_ = context.program.workspace(rows * context.variant.value_width * 4);
  lses_ = context.program.workspace(rows * lse_bytes);
}

Blocks SplitResults::share_of(const Blocks& all, const Value& split, const Block& nothing) const {
  const Value first = all.count * split / count();
  const Value steps = all.count * (split + 1) / count() - first;
  return {max(steps, 1), [at = all.at, first, idle = steps == 0, nothing](const Value& step) {
            Block block = at(first + step);
            block.index = select(idle, nothing.index, block.index);
            block.first_row = select(idle, nothing.first_row, block.first_row);
            if (block.partial) block.partial = *block.partial | idle;
            return block;
          }};
}

Value SplitResults::place(const KernelContext& context, const Value& split, const Value& head, const Value& index) {
  const Sizes sizes = Sizes::in_kernel(context);
  return (widen(split) * sizes.heads + head) * sizes.all_queries(context.variant) + index;
}

tile::GlobalMatrix SplitResults::output(const Head& head, const Value& split) const {
  return interleaved(head, [this, split](const Head& one) -> tile::GlobalMatrix {
    const std::int64_t row_bytes = std::int64_t{4} * context_.variant.value_width;
    const Value first = place(context_, split, one.index, one.sequence.first_of_all_queries(context_.variant));
    const auto row_address = [start = context_.builder.parameter("split_outputs", outputs_) + first * row_bytes,
                              row_bytes](const Value& row, int further) { return start + (row + further) * row_bytes; };
    return {row_address, one.sequence.queries.extent, DType::f32, std::int64_t{4}, row_bytes};
  });
}

void SplitResults::store_lse(const Head& head, const Value& split, const Value& row, const LogSum& lse,
                             const Value& condition) const {
  const Value index = place(context_, split, head.index, head.sequence.first_of_all_queries(context_.variant) + row);
  context_.builder.store_global(context_.builder.parameter("split_lses", lses_) + index * lse_bytes,
                                {lse.base, lse.rest}, lse_bytes, condition);
}

Partial SplitResults::merge_splits(const KernelContext& context, const Value& head, const Value& index,
                                   const Value& column, const Value& sharing) const {
  ir::Builder& builder = context.builder;
  const Value splits = builder.parameter("splits", count_);
  const Variable base(builder, Value(-infinity));
  const Variable rest(builder, Value(0.0F));
  std::vector<Variable> sums;
  while (sums.size() < columns_per_thread) sums.emplace_back(builder, Value(0.0F));
  const auto current = [&] { return Partial{{base, rest}, {sums.begin(), sums.end()}}; };
  const auto absorb = [&](std::vector<Partial> parts) {
    parts.push_back(current());
    const Partial all = merged(parts);
    base.set(all.lse.base);
    rest.set(all.lse.rest);
    for (std::size_t n = 0; n < sums.size(); ++n) sums[n].set(all.columns[n]);
  };

  builder.await_earlier();
  builder.repeat(ceil_div(splits, sharing * splits_in_flight), [&](const Value& round) {
    std::vector<Partial> parts;
    for (int n = 0; n < splits_in_flight; ++n) {
      const Value split = (round * splits_in_flight + n) * sharing + (builder.lane() & (sharing - 1));
      const Value row = place(context, split, head, index);
      const std::vector<Value> lse = builder.load_global(builder.parameter("split_lses", lses_) + row * lse_bytes,
                                                         ir::Type::f32, lse_bytes, split < splits);
      const Value address =
          builder.parameter("split_outputs", outputs_) + (row * context.variant.value_width + column) * 4;
      parts.push_back({{select(split < splits, lse[0], -infinity), lse[1]},
                       builder.load_global(address, ir::Type::f32, 4 * columns_per_thread, split < splits)});
    }
    absorb(parts);
  });
  for (int bit = 1; bit < most_sharing; bit *= 2) {
    builder.when(bit < sharing, [&] {
      Partial other = current();
      other.lse = {builder.shuffle_xor(base, bit), builder.shuffle_xor(rest, bit)};
      for (Value& value : other.columns) value = builder.shuffle_xor(value, bit);
      absorb({other});
    });
  }
  return current();
}

void SplitResults::build_combine() const {
  const Variant& variant = context_.variant;
  ir::Builder& builder = context_.program.add_kernel("attnjit_forward_combine", combine_warps);
  const KernelContext context{context_.program, builder, variant, context_.tiling};
  const int threads = combine_warps * builder.target().lanes;
  const int pieces = variant.value_width / columns_per_thread;
  Value lane_bits = 0;
  for (int lanes = 1; lanes < most_sharing; lanes *= 2)
    lane_bits = lane_bits + select(count_ > lanes * splits_in_flight, 1, 0);
  const Sizes on_host = Sizes::on_host(context.program, variant);
  builder.set_blocks(select(
      count_ > 1, narrow(ceil_div(on_host.all_queries(variant) * on_host.heads * pieces << lane_bits, threads)), 0));

  const Sizes sizes = Sizes::in_kernel(context);
  const Value bits = builder.parameter("sharing_bits", lane_bits);
  const Value piece = (widen(builder.block_index()) * threads + builder.thread_index()) >> bits;
  const Value number = narrow(piece / pieces);
  const Value column = narrow(piece % pieces) * columns_per_thread;
  const Value head = number % sizes.heads;
  const Value last = narrow(sizes.all_queries(variant)) - 1;
  const Value index = min(number / sizes.heads, last);
  const Value sharing = Value(1) << bits;
  // A packed tensor counts as one long sequence here, so its batch index is always 0.
  const Value batch = index / sizes.queries;
  const Value row = index % sizes.queries;
  const Value stores = (number / sizes.heads <= last) & ((builder.lane() & (sharing - 1)) == 0);

  const Partial result = merge_splits(context, head, index, column, sharing);
  for (int n = 0; n < columns_per_thread; ++n) {
    store_element(builder, TensorArguments(context, TensorId::o).address({batch, row, head, column + n}),
                  result.columns[n], variant.out_dtype, stores & (column + n < variant.head_dim_v));
  }
  LseTensors(context).store({batch, head, row}, result.lse, stores & (column == 0));
}

}  // namespace attnjit::attention
