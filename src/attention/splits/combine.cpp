#include "attention/splits/combine.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// A thread takes a piece of four columns of a row. Up to eight lanes share out the splits of one piece.
constexpr int combine_warps = 4;
constexpr int piece_columns = 4;
constexpr int most_sharing = 8;

// A planned call's rows are shared out among this many thread blocks for each multiprocessor.
constexpr int resident_combiners = 8;

// One row of the output, and where its partial results are.
struct CutRow {
  Value batch;
  Value head;
  /// The row's index in o, which for packed queries counts from the first sequence.
  Value query;
  /// The first partial result's row in the workspace, the distance to the next, and how many there are.
  Value place;
  Value stride;
  Value splits;
};

class Combiner {
 public:
  Combiner(const KernelContext& main, const PartialResults& partials, int splits_in_flight)
      : context{main.program, main.program.add_kernel("attnjit_forward_combine", combine_warps), main.variant,
                main.tiling},
        threads(combine_warps * context.builder.target().lanes),
        pieces(main.variant.value_width / piece_columns),
        folds(has_segments(main.variant, main.tiling)),
        partials_(partials.in(context)),
        in_flight_(splits_in_flight) {}

  // Writes one piece of a row, if it is `wanted`. The lanes that share it are 2^`bits` neighbours.
  void combine(const CutRow& row, const Value& piece, const Value& bits, const Value& wanted) const {
    ir::Builder& builder = context.builder;
    const Value column = piece * piece_columns;
    const Value sharing = Value(1) << bits;
    const Value stores = wanted & ((builder.lane() & (sharing - 1)) == 0);
    const Partial result = merge_splits(row, column, sharing);
    for (int n = 0; n < piece_columns; ++n) {
      const Value address = TensorArguments(context, TensorId::o).address({row.batch, row.query, row.head, column + n});
      store_element(builder, address, result.columns[n], context.variant.out_dtype,
                    stores & (column + n < context.variant.head_dim_v));
    }
    LseTensors(context).store({row.batch, row.head, row.query}, result.lse, stores & (column == 0));
  }

  KernelContext context;
  int threads;
  int pieces;
  /// True if the splits are segments, which must be folded in one by one, exactly as a single thread block would.
  bool folds;

 private:
  Partial merge_splits(const CutRow& row, const Value& column, const Value& sharing) const {
    ir::Builder& builder = context.builder;
    const Variable base(builder, Value(-infinity));
    const Variable rest(builder, Value(0.0F));
    std::vector<Variable> sums;
    while (sums.size() < piece_columns) sums.emplace_back(builder, Value(0.0F));
    const auto current = [&] { return Partial{{base, rest}, {sums.begin(), sums.end()}}; };
    const auto absorb = [&](std::vector<Partial> parts) {
      parts.insert(parts.begin(), current());
      const Partial all = merged(parts);
      base.set(all.lse.base);
      rest.set(all.lse.rest);
      for (std::size_t n = 0; n < sums.size(); ++n) sums[n].set(all.columns[n]);
    };

    builder.repeat(ceil_div(row.splits, sharing * in_flight_), [&](const Value& round) {
      std::vector<Partial> parts;
      for (int n = 0; n < in_flight_; ++n) {
        const Value split = (round * in_flight_ + n) * sharing + (builder.lane() & (sharing - 1));
        parts.push_back(partials_.load(row.place + split * row.stride, column, piece_columns, split < row.splits));
      }
      if (!folds) return absorb(parts);
      for (const Partial& part : parts) absorb({part});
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

  PartialResults partials_;
  int in_flight_;
};

}  // namespace

void build_combine(const KernelContext& main, const PartialResults& partials, const Value& splits) {
  constexpr int in_flight = 8;
  const Combiner combiner(main, partials, in_flight);
  ir::Builder& builder = combiner.context.builder;
  Value lane_bits = 0;
  for (int lanes = 1; lanes < most_sharing; lanes *= 2)
    lane_bits = lane_bits + select(splits > lanes * in_flight, 1, 0);
  const Sizes on_host = Sizes::on_host(main.program, main.variant);
  const Value threads = on_host.all_queries(main.variant) * on_host.heads * combiner.pieces << lane_bits;
  builder.set_blocks(select(splits > 1, narrow(ceil_div(threads, combiner.threads)), 0));

  const Sizes sizes = Sizes::in_kernel(combiner.context);
  const Value bits = builder.parameter("sharing_bits", lane_bits);
  const Value piece = (widen(builder.block_index()) * combiner.threads + builder.thread_index()) >> bits;
  const Value number = narrow(piece / combiner.pieces);
  const Value queries = narrow(sizes.all_queries(main.variant));
  const Value index = min(number / sizes.heads, queries - 1);
  const Value head = number % sizes.heads;
  // A packed tensor counts as one long sequence here, so its batch index is always 0.
  const CutRow row{.batch = index / sizes.queries,
                   .head = head,
                   .query = index % sizes.queries,
                   .place = head * queries + index,
                   .stride = sizes.heads * queries,
                   .splits = builder.parameter("splits", splits)};
  const Value in_row = narrow(piece % combiner.pieces);
  builder.await_earlier();
  combiner.combine(row, in_row, bits, number / sizes.heads < queries);
}

// The pieces of a row are dealt out to whole warps, in units of as many as a warp takes at once. Each warp gets a run
// of consecutive units, and so seldom has to search for another sequence.
void build_combine(const KernelContext& main, const PartialResults& partials, const WorkPlan& plan) {
  const Combiner combiner(main, partials, has_segments(main.variant, main.tiling) ? 8 : 4);
  ir::Builder& builder = combiner.context.builder;
  const int lanes = builder.target().lanes;
  const Value blocks =
      min(ceil_div(plan.room, 2), main.program.input("multiprocessors", ir::Type::i32) * resident_combiners);
  builder.set_blocks(blocks);
  builder.await_earlier();

  const Sequences sequences(combiner.context);
  const PlanTable table = plan.table.in(combiner.context);
  const Value warps = builder.parameter("blocks", blocks) * combine_warps;
  const Value rows = table.read(table.address(PlanTable::cut_rows))[0];
  Value bits = 0;
  for (int sharing = 2; sharing <= most_sharing && !combiner.folds; sharing *= 2)
    bits = bits + select(rows * ceil_div(combiner.pieces * sharing, lanes) <= warps, 1, 0);
  const Value units_per_row = ceil_div(combiner.pieces << bits, lanes);
  const Value run = ceil_div(rows * units_per_row, warps);
  const Variable next(builder, (builder.block_index() * combine_warps + builder.warp()) * run);
  const Value end = min(next + run, rows * units_per_row);
  builder.loop([&] {
    builder.break_if(next >= end);
    const Value slot = table.search(PlanTable::cut_rows_before, next / units_per_row);
    const Sequence sequence = sequences.in_slot(slot);
    const std::vector<Value> entry = table.read(table.address(slot, PlanTable::cut_rows_before), 4);
    const Value own_rows = sequence.queries.extent * sequences.sizes.heads;
    const Value first = next - entry[0] * units_per_row;
    const Value count = min(end - next, own_rows * units_per_row - first);
    builder.repeat(count, [&](const Value& step) {
      const Value number = (first + step) / units_per_row;
      const Value piece = ((first + step - number * units_per_row) * lanes + builder.lane()) >> bits;
      const Value head = number / sequence.queries.extent;
      const CutRow row{.batch = sequence.batch,
                       .head = head,
                       .query = sequence.queries.first + number - head * sequence.queries.extent,
                       .place = entry[PlanTable::first_partial - PlanTable::cut_rows_before] + number,
                       .stride = own_rows,
                       .splits = entry[PlanTable::splits - PlanTable::cut_rows_before]};
      combiner.combine(row, min(piece, combiner.pieces - 1), bits, piece < combiner.pieces);
    });
    next.set(next + max(count, 1));
  });
}

}  // namespace attnjit::attention
