// The order of work for calls in which only the device knows the lengths, or in which tiles don't pair up evenly.
//
// A small kernel sorts the sequences, putting first those whose tiles have the most work, and writes a table with an
// entry for each tile. Ordinary thread blocks take the entry that their index gives, and persistent ones draw entries
// with a counter. Where there are many sequences, another kernel writes the table in linear time, and sorts them only
// roughly.
#include "attention/work/block_exchange.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int most_slots_to_compare = 1024;

// The table in the workspace starts with the counter and the number of entries. Each entry then has two words: the slot
// of its sequence, and the number of tiles that come before that sequence's.
struct Table {
  static constexpr int entry_bytes = 8;

  Value counter() const { return start; }
  Value length() const { return start + 4; }
  Value entry(const Value& index) const { return start + widen(index + 1) * entry_bytes; }

  Table pass_to(ir::Builder& builder) const {
    return {builder.parameter("tile_table", start), builder.parameter("table_capacity", capacity)};
  }

  // The number of entries is clamped, because sequences that overlap have more tiles than the table has room for.
  void store_header(ir::Builder& builder, const Value& tiles, const Value& condition) const {
    builder.store_global(counter(), {0, select(within(tiles, capacity), tiles, capacity)}, entry_bytes, condition);
  }

  Value start;
  Value capacity;
};

Value cost_of(const Sequence& sequence, const WorkShape& shape) { return sequence.rows(other(shape.side)).count; }

// Adds the kernel that sorts exactly. It has a warp for each slot, which compares that slot's cost with all the others.
void sort_by_comparing(const KernelContext& main, const WorkShape& shape, const Table& on_host, const Value& wanted) {
  ir::Builder& builder = main.program.add_kernel_before(main.builder, main.builder.name() + "_order", 1);
  builder.await_earlier();
  builder.set_blocks(select(wanted, Sizes::on_host(main.program, main.variant).slots, 0));
  const Sequences sequences({main.program, builder, main.variant, main.tiling});
  const Table table = on_host.pass_to(builder);
  const int lanes = builder.target().lanes;
  const auto cost = [&](const Sequence& sequence) { return cost_of(sequence, shape); };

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

  table.store_header(builder, total, (own.slot() == 0) & (builder.lane() == 0));
  builder.repeat(ceil_div(tiles_of(sequences, own, shape), lanes), [&](const Value& round) {
    const Value tile = round * lanes + builder.lane();
    builder.store_global(table.entry(before + tile), {own.slot(), before}, Table::entry_bytes,
                         (tile < tiles_of(sequences, own, shape)) & within(before + tile, table.capacity));
  });
}

// Returns a cost's bucket. There are four for each power of two, picked by the top bits of the cost as a float.
Value bucket_of(const Value& cost) {
  const auto top_bits = [](const Value& number) { return bit_cast(as_float(number), ir::Type::i32) >> 21; };
  return top_bits(cost + 1) - top_bits(1);
}

// Adds the kernel that sorts roughly. It has a thread block for each bucket, which goes through all the slots; each of
// its warps takes a consecutive share of them.
void sort_into_buckets(const KernelContext& main, const WorkShape& shape, const Table& on_host, const Value& wanted) {
  const int lanes = main.builder.target().lanes;
  const int threads = main.builder.target().threads_per_block;
  ir::Builder& builder =
      main.program.add_kernel_before(main.builder, main.builder.name() + "_buckets", threads / lanes);
  builder.await_earlier();
  builder.set_blocks(
      select(wanted, bucket_of(Sizes::on_host(main.program, main.variant).rows(other(shape.side))) + 1, 0));
  const Sequences sequences({main.program, builder, main.variant, main.tiling});
  const Table table = on_host.pass_to(builder);
  const BlockExchange over_block(builder);
  const Value rounds = ceil_div(sequences.sizes.slots, threads);
  // `visit` gets a slot, its number of tiles, and how far its bucket is above this thread block's.
  const auto for_slots = [&](const auto& visit) {
    builder.repeat(rounds, [&](const Value& round) {
      const Sequence each = sequences.in_lane_slot((builder.warp() * rounds + round) * lanes + builder.lane());
      visit(each.slot(), select(each.slot() < sequences.sizes.slots, tiles_of(sequences, each, shape), 0),
            bucket_of(cost_of(each, shape)) - builder.block_index());
    });
  };

  builder.comment("Count the tiles of this bucket, and of those that come before it");
  const Variable ahead(builder, Value(0));
  const Variable own(builder, Value(0));
  for_slots([&](const Value&, const Value& tiles, const Value& height) {
    ahead.set(ahead + select(height > 0, tiles, 0));
    own.set(own + select(height == 0, tiles, 0));
  });
  const Value first = over_block(ahead, ir::add);
  const Value count = over_block(own, ir::add);
  const Variable next(builder, first + over_block.earlier_warps());
  table.store_header(builder, first + count, (builder.block_index() == 0) & (builder.thread_index() == 0));

  builder.comment("Write their entries");
  builder.when(builder.any(own != 0), [&] {
    for_slots([&](const Value& slot, const Value& all_tiles, const Value& height) {
      const Value tiles = select(height == 0, all_tiles, 0);
      const RunningSum sum = running_sum(builder, tiles);
      const Value before = next + sum.before;
      next.set(next + sum.total);
      const Variable tile(builder, Value(0));
      builder.loop([&] {
        const Value exists = (tile < tiles) & within(before + tile, table.capacity);
        builder.break_if(!builder.any(exists));
        builder.store_global(table.entry(before + tile), {slot, before}, Table::entry_bytes, exists);
        tile.set(tile + 1);
      });
    });
  });
}

class DynamicOrder {
 public:
  DynamicOrder(const Sequences& sequences, const WorkShape& shape, Grid grid)
      : sequences_(sequences),
        builder_(sequences.context.builder),
        shape_(shape),
        persistent_(grid != Grid::one_per_tile) {
    const KernelContext& context = sequences.context;
    const Sizes sizes = Sizes::on_host(context.program, context.variant);
    const Value capacity = most_tiles(context.variant, sizes, shape);
    const Table table{context.program.workspace(widen(capacity + 1) * Table::entry_bytes), capacity};
    sort_by_comparing(context, shape, table, (shape.heads > 0) & (sizes.slots <= most_slots_to_compare));
    sort_into_buckets(context, shape, table, (shape.heads > 0) & (sizes.slots > most_slots_to_compare));

    const Value multiprocessors = context.multiprocessors();
    const Value blocks = persistent_ ? min(multiprocessors, capacity * shape.heads) : capacity * shape.heads;
    builder_.set_blocks(blocks);
    table_ = table.pass_to(builder_);
    heads_ = builder_.parameter("work_heads", shape.heads);
    section_tiles_ = builder_.parameter("section_tiles", multiprocessors);
    fewest_heads_ = builder_.parameter("fewest_heads", shape.sections.fewest_heads);
    blocks_ = builder_.parameter("blocks", blocks);
  }

  void operator()(const VisitItem& visit) const {
    const Value items = read(table_.length()) * heads_;
    if (!persistent_)
      return builder_.when(builder_.block_index() < items, [&] { take(builder_.block_index(), visit); });
    const Variable item(builder_, shape_.waits ? draw_from(builder_, table_.counter()) : builder_.block_index());
    builder_.loop([&] {
      builder_.break_if(item >= items);
      take(item, visit);
      item.set(draw_from(builder_, table_.counter()) + (shape_.waits ? 0 : blocks_));
    });
  }

 private:
  Value read(const Value& address) const {
    return builder_.broadcast(builder_.load_global(address, ir::Type::i32, 4)[0]);
  }

  // The entry is checked before it is used, so that no damage to the table can lead outside the tensors.
  void take(const Value& item, const VisitItem& visit) const {
    const Value entry = table_.entry(item / heads_);
    const Value slot = read(entry);
    const Value index = item - read(entry + 4) * heads_;
    const Sequence sequence = sequences_.in_slot(slot);
    const Value tiles = tiles_of(sequences_, sequence, shape_);
    builder_.when(within(slot, sequences_.sizes.slots) & within(index, tiles * heads_), [&] {
      visit(item_in_sections(sequence, index, tiles, heads_,
                             shape_.uneven ? max(section_tiles_ / tiles, fewest_heads_) : 1));
    });
  }

  Sequences sequences_;
  ir::Builder& builder_;
  WorkShape shape_;
  bool persistent_;
  Table table_;
  Value heads_;
  Value section_tiles_;
  Value fewest_heads_;
  Value blocks_;
};

}  // namespace

WorkOrder dynamic_order(const Sequences& sequences, const WorkShape& shape, Grid grid) {
  return DynamicOrder(sequences, shape, grid);
}

}  // namespace attnjit::attention
