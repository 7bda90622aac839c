#include "attention/block_lists.hpp"

#include "attention/block_search.hpp"
#include "attention/user_functions.hpp"
#include "attention/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int list_warps = 16;

Value entry(const Value& index, const Value& partial) { return 2 * index + select(partial, 1, 0); }

}  // namespace

BlockLists::BlockLists(const KernelContext& context, Side side)
    : context_(context),
      visibility_(context),
      side_(side),
      tile_rows_(side == Side::queries ? context.tiling.queries() : context.tiling.block_n),
      block_rows_(side == Side::queries ? context.tiling.block_n : context.tiling.block_m) {
  const Variant& variant = context.variant;
  if (!variant.traits.listed) return;
  const Sizes sizes = Sizes::on_host(context.program, variant);
  const Value all_heads = side == Side::queries ? sizes.heads : sizes.kv_heads;
  head_step_ = mask_head_step(context.program, variant);
  heads_ = select(head_step_ == 1, all_heads, min(all_heads, 1));
  list_words_ = sizes.rows(other(side)) / block_rows_ + 2;
  lists_ = context.program.workspace(widen(heads_ * TileNumbers(variant, sizes, side, tile_rows_).count()) *
                                     list_words_ * 4);
  build_lists();
}

BlockRange BlockLists::range_of(const Visibility& visibility, const Head& head, const Value& first_row) const {
  if (side_ == Side::queries) return visibility.key_blocks(head, {first_row, tile_rows_}, block_rows_);
  return visibility.query_blocks(head.sequence, {first_row, tile_rows_}, block_rows_);
}

Value BlockLists::list_of(const KernelContext& context, const Head& head, const Value& first_row) const {
  const TileNumbers numbers(context.variant, Sizes::in_kernel(context), side_, tile_rows_);
  const Value number = numbers({head.sequence, head.index * context.builder.parameter("head_step", head_step_)},
                               ceil_div(first_row, tile_rows_));
  return context.builder.parameter("block_lists", lists_) +
         widen(number) * context.builder.parameter("list_words", list_words_) * 4;
}

Block BlockLists::beyond_the_keys(const Sequence& sequence) const {
  const Value index = sequence.keys.count / block_rows_ + 1;
  return {index, index * block_rows_};
}

Blocks BlockLists::of(const Head& head, const Value& first_row) const {
  const int rows = block_rows_;
  if (!context_.variant.traits.listed) {
    BlockRange range = range_of(visibility_, head, first_row);
    if (side_ == Side::queries)
      range = {select(range.count == 0, beyond_the_keys(head.sequence).index, range.last), max(range.count, 1)};
    return {range.count,
            [last = range.last, rows](const Value& step) { return Block{last - step, (last - step) * rows}; }};
  }
  const auto read = [list = list_of(context_, head, first_row), &builder = context_.builder](const Value& word) {
    return builder.broadcast(builder.load_global(list + word * 4, ir::Type::i32, 4)[0]);
  };
  return {read(0), [read, rows](const Value& step) {
            const Value word = read(step + 1);
            return Block{word / 2, word / 2 * rows, word % 2 != 0};
          }};
}

// A block takes a tile, and each of its warps a block of the range at a time.
void BlockLists::build_lists() const {
  ir::Builder& builder =
      context_.program.add_kernel_before(context_.builder, context_.builder.name() + "_lists", list_warps);
  const KernelContext context{context_.program, builder, context_.variant, {}};
  const Sequences sequences(context);
  const Visibility visibility(context);
  const ir::SharedAddress states = builder.shared_buffer("states", 4 * list_warps, ir::chunk_bytes);
  const Value group =
      select(Value(side_ == Side::keys) & (builder.parameter("head_step", head_step_) == 1), sequences.sizes.group, 1);

  order_work(sequences, {side_, tile_rows_, heads_})([&](const WorkItem& item) {
    const Sequence& sequence = item.head.sequence;
    const Value first_row = first_row_of(context.variant, side_, tile_rows_, item);
    const BlockRange range = range_of(visibility, item.head, first_row);
    const Value list = list_of(context, item.head, first_row);
    const Variable length(builder, Value(0));
    builder.repeat(ceil_div(range.count, list_warps), [&](const Value& round) {
      builder.comment("Look at a block each, and append those that show");
      const Value step = round * list_warps + builder.warp();
      const Span tile{first_row, tile_rows_};
      const Span block{(range.last - step) * block_rows_, block_rows_};
      const Span& queries = side_ == Side::queries ? tile : block;
      const Span& keys = side_ == Side::queries ? block : tile;
      const Value state = state_of(context, visibility,
                                   {{sequence, item.head.index * group},
                                    select(step < range.count, group, 0),
                                    {queries.first, keys.first},
                                    {queries.last(), keys.last()}});
      builder.sync_block();
      builder.in_lanes(builder.lane() == 0,
                       [&] { builder.store_shared(states + builder.warp() * 4, {min(state, 1)}); });
      builder.sync_block();
      Value place = length;
      for (int warp = 0; warp < list_warps; ++warp) {
        const Value shows = builder.load_shared(states + 4 * warp, ir::Type::i32, 4)[0];
        place = place + select(warp < builder.warp(), shows, 0);
        length.set(length + shows);
      }
      // Only a mask keeps a user's function from the rows outside the sequence.
      const Value overhangs = (queries.first < 0) | (queries.last() >= sequence.queries.count);
      builder.store_global(list + (place + 1) * 4, {entry(range.last - step, (state == 1) | overhangs)}, 4,
                           (state != 0) & (builder.lane() == 0));
    });
    const Value invents = Value(side_ == Side::queries) & (length == 0);
    builder.in_lanes(builder.thread_index() == 0, [&] {
      builder.store_global(list, {select(invents, 1, length)}, 4);
      builder.store_global(list + 4, {entry(beyond_the_keys(sequence).index, true)}, 4, invents);
    });
  });
}

}  // namespace attnjit::attention
