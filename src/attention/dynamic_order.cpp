// The order of work where only the device knows the lengths, or where tiles don't pair up evenly.
//
// A small kernel sorts the sequences, those with the longest tiles first, and writes a table with an entry for each
// tile. The hardware hands out that list to ordinary blocks; persistent ones draw from it with a counter.
#include "attention/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// In the workspace: the counter, the number of entries, then for each its slot and the tiles before that slot's.
struct Table {
  static constexpr int entry_bytes = 8;

  Value counter() const { return start; }
  Value length() const { return start + 4; }
  Value entry(const Value& index) const { return start + widen(index + 1) * entry_bytes; }

  Table pass_to(ir::Builder& builder) const {
    return {builder.parameter("tile_table", start), builder.parameter("table_capacity", capacity)};
  }

  Value start;
  Value capacity;
};

// A side that isn't packed has no rows to spare.
Value tiles_of(const Sequences& sequences, const Sequence& sequence, const WorkShape& shape) {
  const Rows& rows = sequence.rows(shape.side);
  const Value has_rows = is_packed(sequences.context.variant, shape.side) ? true : sequence.is_real;
  return select(has_rows, ceil_div(rows.extent, shape.tile_rows), 0);
}

// A warp for each slot compares it with all the others.
void build_table(const KernelContext& main, const WorkShape& shape, const Table& on_host) {
  ir::Builder& builder = main.program.add_kernel_before(main.builder, main.builder.name() + "_order", 1);
  builder.await_earlier();
  builder.set_blocks(select(shape.heads > 0, Sizes::on_host(main.program, main.variant).slots, 0));
  const Sequences sequences({main.program, builder, main.variant, main.tiling});
  const Table table = on_host.pass_to(builder);
  const int lanes = builder.target().lanes;
  const auto cost = [&](const Sequence& sequence) { return sequence.rows(other(shape.side)).count; };

  builder.comment("Count the tiles that come before this sequence's");
  const Sequence own = sequences.in_slot(builder.block_index());
  const Variable before(builder, Value(0));
  const Variable total(builder, Value(0));
  builder.repeat(ceil_div(sequences.sizes.slots, lanes), [&](const Value& round) {
    const Sequence other = sequences.in_lane_slot(round * lanes + builder.lane());
    const Value tiles = select(other.slot() < sequences.sizes.slots, tiles_of(sequences, other, shape), 0);
    const Value earlier = (cost(other) > cost(own)) | ((cost(other) == cost(own)) & (other.slot() < own.slot()));
    before.set(before + select(earlier, tiles, 0));
    total.set(total + tiles);
  });
  for (const Variable& sum : {before, total}) sum.set(sum_over_lanes(builder, sum));

  // Sequences that overlap have more tiles than there is room for.
  builder.store_global(table.counter(), {0, select(within(total, table.capacity), total, table.capacity)},
                       Table::entry_bytes, (own.slot() == 0) & (builder.lane() == 0));
  builder.repeat(ceil_div(tiles_of(sequences, own, shape), lanes), [&](const Value& round) {
    const Value tile = round * lanes + builder.lane();
    builder.store_global(table.entry(before + tile), {own.slot(), before}, Table::entry_bytes,
                         (tile < tiles_of(sequences, own, shape)) & within(before + tile, table.capacity));
  });
}

class DynamicOrder {
 public:
  DynamicOrder(const Sequences& sequences, const WorkShape& shape, Grid grid)
      : sequences_(sequences),
        builder_(sequences.context.builder),
        shape_(shape),
        persistent_(grid == Grid::persistent) {
    const KernelContext& context = sequences.context;
    const Value capacity =
        TileNumbers(context.variant, Sizes::on_host(context.program, context.variant), shape.side, shape.tile_rows)
            .count();
    const Table table{context.program.workspace(widen(capacity + 1) * Table::entry_bytes), capacity};
    build_table(context, shape, table);

    const Value multiprocessors = context.program.input("multiprocessors", ir::Type::i32);
    const Value blocks = persistent_ ? min(multiprocessors, capacity * shape.heads) : capacity * shape.heads;
    builder_.set_blocks(blocks);
    table_ = table.pass_to(builder_);
    heads_ = builder_.parameter("work_heads", shape.heads);
    section_tiles_ = builder_.parameter("section_tiles", multiprocessors);
    blocks_ = builder_.parameter("blocks", blocks);
  }

  void operator()(const VisitItem& visit) const {
    const Value items = read(table_.length()) * heads_;
    if (!persistent_)
      return builder_.when(builder_.block_index() < items, [&] { take(builder_.block_index(), visit); });
    const Variable item(builder_, builder_.block_index());
    builder_.loop([&] {
      builder_.break_if(item >= items);
      take(item, visit);
      builder_.in_lanes(builder_.lane() == 0, [&] { item.set(blocks_ + builder_.fetch_increment(table_.counter())); });
      item.set(builder_.broadcast(item));
    });
  }

 private:
  Value read(const Value& address) const {
    return builder_.broadcast(builder_.load_global(address, ir::Type::i32, 4)[0]);
  }

  // Whatever the table holds, this stays within the tensors.
  void take(const Value& item, const VisitItem& visit) const {
    const Value entry = table_.entry(item / heads_);
    const Value slot = read(entry);
    const Value index = item - read(entry + 4) * heads_;
    const Sequence sequence = sequences_.in_slot(slot);
    const Value tiles = tiles_of(sequences_, sequence, shape_);
    builder_.when(within(slot, sequences_.sizes.slots) & within(index, tiles * heads_), [&] {
      const Value section_heads = shape_.uneven ? max(section_tiles_ / tiles, 1) : 1;
      const Value first_head = index / (section_heads * tiles) * section_heads;
      const Value heads = min(section_heads, heads_ - first_head);
      const Value in_section = index - first_head * tiles;
      visit({.head = {sequence, first_head + in_section % heads}, .rank = in_section / heads});
    });
  }

  Sequences sequences_;
  ir::Builder& builder_;
  WorkShape shape_;
  bool persistent_;
  Table table_;
  Value heads_;
  Value section_tiles_;
  Value blocks_;
};

}  // namespace

WorkOrder dynamic_order(const Sequences& sequences, const WorkShape& shape, Grid grid) {
  return DynamicOrder(sequences, shape, grid);
}

}  // namespace attnjit::attention
