#include "attention/planning/work_plan.hpp"

#include "attention/planning/cost_model.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// The workspace has room for this many whole tiles of partial results for each thread block. The finest limit makes
// about three full items for each, and rounding can double that.
constexpr int partial_tiles = 6;

// The keys and values of a section's heads should stay in L2 while its tiles are taken.
constexpr int section_bytes = 16 << 20;

}  // namespace

WorkPlan::WorkPlan(const Sequences& sequences, const WorkShape& shape)
    : shape(shape), table(sequences.context.program, sequences.context.variant), sequences_(sequences) {
  const KernelContext& context = sequences.context;
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  const Value places = context.multiprocessors() * context.tiling.resident_blocks;
  const Value splits = CostModel::most_splits(context);
  const Value rows = select(splits > 1, sizes.all_queries(context.variant) * sizes.heads, std::int64_t{0});
  blocks = narrow(min(widen(most_tiles(context.variant, sizes, shape)) * shape.heads * splits, places));
  running_rows = has_segments(context.variant, context.tiling) ? narrow(rows) : 0;
  room = narrow(min(rows * splits, places * (partial_tiles * context.tiling.tile_rows())));
  context.builder.set_blocks(blocks);
  build_planner(context, *this);
}

// A thread block's first item follows from its index. It draws more from the same list until that runs out, and then
// from the other.
void WorkPlan::for_each_item(const VisitItem& visit, const Mailbox& mailbox) const {
  ir::Builder& builder = sequences_.context.builder;
  const PlanTable plan = table.in(sequences_.context);
  const auto starters = [&] { return plan.read(plan.address(PlanTable::starters))[0]; };
  const Value on_first = starters();
  const Variable list(builder, select(builder.block_index() < on_first, 0, 1));
  const Variable item(builder, builder.block_index() - list * on_first);
  const Variable has_switched(builder, Value(false));
  builder.loop([&] {
    const auto ends_of_list = [&] { return plan.address(list * PlanTable::classes + PlanTable::class_ends); };
    const std::vector<Value> ends = plan.read(ends_of_list(), PlanTable::classes);
    const Value is_past = item >= ends.back();
    builder.break_if(is_past & has_switched);
    builder.when(
        !is_past, [&] { take(plan, list, item, ends, visit); },
        [&] {
          has_switched.set(true);
          list.set(list ^ 1);
        });
    // Drawing takes long, so it is left out if every item of the list was some thread block's first.
    item.set(plan.read(ends_of_list() + 4 * (PlanTable::classes - 1))[0]);
    const Value taken = select(list == 0, starters(), builder.parameter("blocks", blocks) - starters());
    builder.when(item > taken, [&] { item.set(draw(plan.address(list + PlanTable::counters), mailbox)); });
  });
}

Value WorkPlan::draw(const Value& counter, const Mailbox& mailbox) const {
  ir::Builder& builder = sequences_.context.builder;
  const Variable drawn(builder, Value(0));
  if (mailbox) builder.sync_block();
  builder.in_lanes((mailbox ? builder.thread_index() : builder.lane()) == 0, [&] {
    drawn.set(builder.fetch_increment(counter));
    if (mailbox) builder.store_shared(*mailbox, {drawn});
  });
  if (!mailbox) return builder.broadcast(drawn);
  builder.sync_block();
  const Value item = builder.broadcast(builder.load_shared(*mailbox, ir::Type::i32, 4)[0]);
  builder.sync_block();
  return item;
}

// Sequences that overlap can have so many items that the table's sums overflow, so the item's place is checked before
// it is used.
void WorkPlan::take(const PlanTable& plan, const Value& list, const Value& item, const std::vector<Value>& class_ends,
                    const VisitItem& visit) const {
  const KernelContext& context = sequences_.context;
  Value column = list * PlanTable::classes + PlanTable::items_before;
  Value in_class = item;
  for (const Value& end : std::span(class_ends).first(PlanTable::classes - 1)) {
    column = column + select(item >= end, 1, 0);
    in_class = select(item >= end, item - end, in_class);
  }
  const Value slot = plan.search(column, in_class);
  const Sequence sequence = sequences_.in_slot(slot);
  const Value index = in_class - plan.read(plan.address(slot, column))[0];
  const Value splits = plan.read(plan.address(slot, PlanTable::splits))[0];
  const Value heads = context.builder.parameter("work_heads", shape.heads);
  const Value tiles = tiles_of(sequences_, sequence, shape);
  context.builder.when(within(index, tiles * heads * splits), [&] {
    const Variant& variant = context.variant;
    const int section_keys = section_bytes / ((variant.key_width + variant.value_width) * size_of(variant.kv_dtype));
    const Value section = shape.uneven ? max(min(section_keys / (sequence.keys.count + 1), heads), 1) : 1;
    WorkItem found = item_in_sections(sequence, index, tiles, heads * splits, section);
    found.split = found.head.index / heads;
    found.head.index = found.head.index - found.split * heads;
    found.splits = splits;
    found.first_partial = plan.read(plan.address(slot, PlanTable::first_partial))[0];
    visit(found);
  });
}

}  // namespace attnjit::attention
