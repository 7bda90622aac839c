#include "attention/splits/combine.hpp"

#include "attention/splits/combiner.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int combine_warps = 4;

// A planned call's rows are shared out among this many thread blocks for each multiprocessor. The registers are limited
// so that more would fit, which leaves room for the next call's planner to start while they run.
constexpr int resident_combiners = 4;
constexpr int fitting_blocks = 6;

KernelContext add_kernel(const KernelContext& main) {
  ir::Builder& builder = main.program.add_kernel("attnjit_forward_combine", combine_warps, fitting_blocks);
  return {main.program, builder, main.variant, main.tiling};
}

// A sequence that the planner has cut.
struct CutSequence {
  // Finds the sequence that has this one of all the rows that are cut. The table and the lengths were complete before
  // the main kernel let this one start, so they need not be waited for.
  CutSequence(const Sequences& sequences, const PlanTable& table, const Value& number) {
    std::vector<Value> entry;
    sequences.context.builder.peeking([&] {
      const Value slot = table.search(PlanTable::cut_rows_before, number);
      sequence = sequences.in_slot(slot);
      entry = table.read(table.address(slot, PlanTable::cut_rows_before), 4);
    });
    rows_before = entry[0];
    rows = sequence.queries.extent * sequences.sizes.heads;
    first_partial = entry[PlanTable::first_partial - PlanTable::cut_rows_before];
    splits = entry[PlanTable::splits - PlanTable::cut_rows_before];
  }

  CutRow row(const Value& number) const {
    const Value head = number / sequence.queries.extent;
    const Value query = sequence.queries.first + number - head * sequence.queries.extent;
    return {sequence.batch, head, query, first_partial + number, rows, splits};
  }

  Sequence sequence;
  Value rows_before, rows, first_partial, splits;
};

// Shares out all pieces of the `rows` that are cut among `warps`, with 2^`bits` lanes for each piece. Each warp gets a
// run of consecutive ones, and so seldom has to search for another sequence.
void combine_cut_rows(const Combiner& combiner, const PlanTable& table, const Value& rows, const Value& bits,
                      const Value& warps) {
  ir::Builder& builder = combiner.context.builder;
  const int lanes = builder.target().lanes;
  const Sequences sequences(combiner.context);
  const Value pieces = rows * combiner.pieces();
  const Value run = round_up(ceil_div(pieces, warps), lanes >> bits);
  const Variable next(builder, (builder.block_index() * combine_warps + builder.warp()) * run);
  const Value end = min(next + run, pieces);
  builder.loop([&] {
    builder.break_if(next >= end);
    const CutSequence cut(sequences, table, next / combiner.pieces());
    const Value first = next - cut.rows_before * combiner.pieces();
    const Value count = max(min(end - next, cut.rows * combiner.pieces() - first), 1);
    builder.await_earlier();
    builder.repeat(ceil_div(count << bits, lanes), [&](const Value& step) {
      const Value further = (step * lanes + builder.lane()) >> bits;
      const Value piece = first + min(further, count - 1);
      combiner.combine(cut.row(piece / combiner.pieces()), piece % combiner.pieces(), bits, further < count);
    });
    next.set(next + count);
  });
}

}  // namespace

void build_combine(const KernelContext& main, const PartialResults& partials, const Value& splits) {
  const KernelContext context = add_kernel(main);
  const PartialResults own = partials.in(context);
  const Combiner combiner{context, own, 4, 8};
  ir::Builder& builder = context.builder;
  const int threads = combine_warps * builder.target().lanes;
  Value lane_bits = 0;
  for (int lanes = 1; lanes < Combiner::most_sharing; lanes *= 2)
    lane_bits = lane_bits + select(splits > lanes * combiner.in_flight, 1, 0);
  const Sizes on_host = Sizes::on_host(main.program, main.variant);
  const Value pieces = on_host.all_queries(main.variant) * on_host.heads * combiner.pieces();
  builder.set_blocks(select(splits > 1, narrow(ceil_div(pieces << lane_bits, threads)), 0));

  const Sizes sizes = Sizes::in_kernel(context);
  const Value bits = builder.parameter("sharing_bits", lane_bits);
  const Value piece = (widen(builder.block_index()) * threads + builder.thread_index()) >> bits;
  const Value number = narrow(piece / combiner.pieces());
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
  builder.await_earlier();
  combiner.combine(row, narrow(piece % combiner.pieces()), bits, number / sizes.heads < queries);
}

// Few rows may have many splits each, so they get narrow pieces and as many lanes as there are. Many rows have few
// splits, and wide pieces keep more of their loads in flight.
void build_combine(const KernelContext& main, const PartialResults& partials, const WorkPlan& plan) {
  const KernelContext context = add_kernel(main);
  const PartialResults own = partials.in(context);
  const bool folds = has_segments(main.variant, main.tiling);
  const Combiner for_few{context, own, 4, folds ? 8 : 4};
  const Combiner for_many{context, own, 8, 4};
  ir::Builder& builder = context.builder;
  const Value places = main.program.input("multiprocessors", ir::Type::i32) * resident_combiners;
  const Value blocks = min(ceil_div(plan.room, 2), places);
  builder.set_blocks(blocks);
  builder.allow_later();

  const PlanTable table = plan.table.in(context);
  const Value warps = builder.parameter("blocks", blocks) * combine_warps;
  Value rows;
  builder.peeking([&] { rows = table.read(table.address(PlanTable::cut_rows))[0]; });
  const auto has_lanes_for = [&](int sharing) {
    return rows * (for_few.pieces() * sharing) <= warps * builder.target().lanes;
  };
  Value bits = 0;
  for (int sharing = 2; sharing <= Combiner::most_sharing && !folds; sharing *= 2)
    bits = bits + select(has_lanes_for(sharing), 1, 0);
  builder.when(
      has_lanes_for(1), [&] { combine_cut_rows(for_few, table, rows, bits, warps); },
      [&] { combine_cut_rows(for_many, table, rows, 0, warps); });
  // Later kernels rely on this one not to end before the main kernel, even if it has nothing to combine.
  builder.when(builder.block_index() == 0, [&] { builder.await_earlier(); });
}

}  // namespace attnjit::attention
