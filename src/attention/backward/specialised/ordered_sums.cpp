#include "attention/backward/specialised/ordered_sums.hpp"

#include "attention/backward/common/query_sums.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {
namespace {

constexpr int turns_ahead = 4;

// A tile's turn at one block of queries.
struct Turn {
  static constexpr int word_count = 4;

  static Turn from_words(std::span<const Value> words) {
    return {words[0], words[1], words[2], words[3] >> 2, (words[3] & 1) != 0, (words[3] & 2) != 0};
  }
  std::vector<Value> to_words() const {
    return {id, head, first_query, rank << 2 | select(is_first, 1, 0) | select(is_last, 2, 0)};
  }

  Value id;
  Value head;
  Value first_query;
  Value rank;
  Value is_first;
  Value is_last;
};

}  // namespace

OrderedSums::Buffers::Buffers(tile::SharedLayout& layout)
    : turns(layout, Turn::word_count, turns_ahead), done(layout, "dQ barriers", turns_ahead) {}

OrderedSums::OrderedSums(const KeyTiles& tiles, const Buffers& buffers)
    : tiles_(tiles),
      turns_(tiles.context.builder, buffers.turns, tiles.context.tiling.warps + 1),
      done_(tiles.context.builder, buffers.done, tiles.context.tiling.warps, 1) {}

std::optional<std::string> OrderedSums::obstacle(const Variant& variant) {
  if (variant.mask_function.empty() && !variant.traits.listed && !variant.has(TensorId::mask)) return std::nullopt;
  return "ordered-sums takes only the built-in masks";
}

void OrderedSums::Usher::announce(const KeyTile& tile) const {
  const KernelContext& context = tiles_.context;
  const Sequence& sequence = tile.kv_head.sequence;
  const int keys = context.tiling.block_n;
  const auto visited_from = [&](const Value& first_key) {
    BlockRange range = tiles_.features.visibility.query_blocks(sequence, {first_key, keys}, context.tiling.block_m);
    range.count = select(within(first_key, sequence.keys.count), range.count, 0);
    return range;
  };
  const BlockRange before = visited_from(tile.first_key - keys);
  const BlockRange after = visited_from(tile.first_key + keys);
  const QueryWalk walk(tiles_, tile);
  context.builder.repeat(walk.steps(), [&](const Value&) {
    const Block block = walk.block();
    const Turn turn{tiles_.query_blocks.id(walk.head(), block.index),
                    walk.head().index,
                    block.first_row,
                    tile.first_key / keys,
                    !before.contains(block.index),
                    !after.contains(block.index)};
    context.builder.when(!turn.is_first, [&] {
      const Value least = context.variant.deterministic ? turn.rank : select(turn.is_last, turn.rank, 1);
      context.builder.await_signals(tiles_.query_blocks.counter(turn.id), least);
    });
    turns_.push(turn.to_words());
    walk.advance();
  });
}

// The first tile also counts those before it, which don't visit the block.
void OrderedSums::signal_all() const {
  ir::Builder& builder = tiles_.context.builder;
  builder.comment("Producer: tell the other tiles of each addition to dQ");
  const tile::RingReader done(done_);
  tile::WorkQueue::Reader(turns_).for_each([&](const tile::WorkQueue::Message& message) {
    const Turn turn = Turn::from_words(message);
    builder.when(!turn.is_last, [&] {
      done.skip();
      builder.in_lanes(builder.lane() == 0, [&] {
        builder.signal(tiles_.query_blocks.counter(turn.id), select(turn.is_first, turn.rank + 1, 1));
      });
    });
  });
}

void OrderedSums::Adder::add(const Sequence& sequence, const tile::RegisterTile& share, const ir::Body& finish) const {
  ir::Builder& builder = tiles_.context.builder;
  const Turn turn = Turn::from_words(turns_.take());
  const Value sums = tiles_.query_blocks.sums(turn.id);
  builder.when(
      turn.is_last,
      [&] {
        const tile::RegisterTile total(share.team(), share.layout());
        total.assign(load_registers(total, sums, !turn.is_first));
        finish();
        total.combine(share.values(), std::plus{});
        store_query_sums(tiles_.context, {sequence, turn.head}, turn.first_query, total);
      },
      [&] {
        finish();
        done_.write([&](const Value&) {
          builder.when(
              turn.is_first, [&] { store_registers(sums, share); }, [&] { add_registers_atomically(sums, share); });
        });
      });
}

}  // namespace attnjit::attention
