#include "attention/blocks/block_lists.hpp"

#include "attention/blocks/list_search.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Returns the first step whose block has an index below this one, or the number of steps if there is none.
Value bisect(ir::Builder& builder, const Blocks& blocks, const Value& index) {
  const Variable low(builder, Value(0));
  const Variable high(builder, blocks.count);
  builder.loop([&] {
    builder.break_if(low >= high);
    const Value middle = (low + high) / 2;
    const Value is_below = blocks.at(middle).index < index;
    low.set(select(is_below, low, middle + 1));
    high.set(select(is_below, middle, high));
  });
  return low;
}

}  // namespace

ScoreBlock Block::describe(ScoreBlock scores) const {
  scores.partial = partial;
  if (bits) scores.stored = bits->load(scores.tile);
  return scores;
}

Blocks blocks_in(const BlockRange& range, int block_rows) {
  return {range.count,
          [last = range.last, block_rows](const Value& step) { return Block{last - step, (last - step) * block_rows}; },
          [range](const Value& index) { return max(min(range.last + 1 - index, range.count), 0); }};
}

BlockRange solved_blocks(const Visibility& visibility, const Cut& cut, const Head& head, const Value& first_row) {
  const Value queries = head.phase.is(0) ? Value(cut.tile_rows) : head.query_in(cut.tile_rows - 1) + 1;
  if (cut.side == Side::queries) return visibility.key_blocks(head, {first_row, queries}, cut.block_rows);
  return visibility.query_blocks(head.sequence, {first_row, cut.tile_rows}, cut.block_rows);
}

Block block_beyond_the_keys(const Sequence& sequence, int block_rows) {
  const Value index = sequence.keys.count / block_rows + 1;
  return {index, index * block_rows};
}

// Packed sequences that overlap write over each other's lists. So with packed tensors, all that is read from a list is
// clamped, and no block can lead outside the tensors.
Blocks listed_blocks(const KernelContext& context, const ListStorage& lists, const Head& head, const Value& first_row) {
  const StoredList list = lists.of(context, head, first_row);
  const int rows = lists.cut.block_rows;
  const bool of_keys = lists.cut.side == Side::queries;
  const Value blocks =
      of_keys ? block_beyond_the_keys(head.sequence, rows).index + 1 : ceil_div(head.sequence.queries.count, rows);
  const auto limit = [packed = Sequences::spare_slots(context.variant) > 0](const Value& number, int least,
                                                                            const Value& most) {
    return packed ? min(max(number, least), most) : number;
  };
  const auto load = [&builder = context.builder](const Value& address) {
    return builder.broadcast(builder.load_global(address, ir::Type::i32, 4)[0]);
  };
  Blocks listed{limit(load(list.start), of_keys ? 1 : 0, blocks), [=](const Value& step) {
                  const Value stored = min(step, list.room - 1);
                  const Value word = limit(load(list.place(stored)) - 2 * (step - stored), 0, 2 * blocks - 1);
                  return Block{word / 2, word / 2 * rows, word % 2 != 0};
                }};
  listed.steps_down_to = [&builder = context.builder, listed](const Value& index) {
    return bisect(builder, listed, index);
  };
  return listed;
}

BlockLists::BlockLists(const KernelContext& context, Side side)
    : context_(context),
      visibility_(context),
      cut_(side == Side::queries ? Cut{side, context.tiling.queries(), context.tiling.block_n, context.tiling.block_h}
                                 : Cut{side, context.tiling.block_n, context.tiling.block_m}) {
  if (!context.variant.traits.listed) return;
  build_list_search(context, lists_.emplace(context.program, context.variant, cut_));
  if (MaskBits::suit(context.variant, cut_) && !context.tiling.in_tensor_memory) bits_.emplace(context, *lists_);
}

Block BlockLists::beyond_the_keys(const Head& head) const {
  if (!head.list) return block_beyond_the_keys(head.sequence, cut_.block_rows);
  const Value index = ceil_div(head.list->places, cut_.block_rows);
  return {index, index * cut_.block_rows};
}

Blocks BlockLists::of(const Head& head, const Value& first_row) const {
  if (lists_) {
    Blocks listed = listed_blocks(context_, *lists_, head, first_row);
    if (!bits_) return listed;
    listed.at = [context = context_, bits = *bits_, at = listed.at, head, first_row](const Value& step) {
      Block block = at(step);
      block.bits = bits.place(context, head.sequence, first_row, step, block.partial.value_or(true));
      return block;
    };
    return listed;
  }
  BlockRange range = solved_blocks(visibility_, cut_, head, first_row);
  if (cut_.side == Side::queries)
    range = {select(range.count == 0, beyond_the_keys(head).index, range.last), max(range.count, 1)};
  return blocks_in(range, cut_.block_rows);
}

}  // namespace attnjit::attention
