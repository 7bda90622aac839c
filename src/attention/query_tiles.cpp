#include "attention/query_tiles.hpp"

#include <numeric>

#include "support/arithmetic.hpp"

namespace attnjit::attention {

QueryTiles::QueryTiles(const KernelContext& context, int width, Blocks blocks)
    : context(context),
      sequences(context),
      features(context),
      slices_(width / context.tiling.block_d),
      order_(order_work(sequences,
                        {Side::queries, context.tiling.block_m,
                         Sizes::on_host(context.program, context.variant).heads * slices_, context.variant.is_uneven()},
                        blocks)) {}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  // Tiles count back from the last query, so that the one that is partly empty is the one with the fewest keys. They
  // keep to multiples of 64 where they can, as the blocks of keys do. A packed sequence has no rows to spare before it.
  const int block_m = context.tiling.block_m;
  const int multiple = is_packed(context.variant, Side::queries) ? block_m : std::gcd(block_m, 64);
  order_([&](const WorkItem& item) {
    const Head head{item.head.sequence, item.head.index / slices_};
    body({.head = head,
          .kv_head_index = head.index / sequences.sizes.group,
          .first_query = round_up(head.sequence.queries.extent, multiple) - (item.rank + 1) * block_m,
          .first_column = item.head.index % slices_ * context.tiling.block_d});
  });
}

BlockRange QueryTiles::key_blocks(const QueryTile& tile) const {
  return features.visibility.key_blocks(tile.head, {tile.first_query, context.tiling.block_m}, context.tiling.block_n);
}

std::vector<Value> QueryTiles::to_words(const QueryTile& tile) const {
  std::vector<Value> words = tile.head.sequence.words;
  words.insert(words.end(), {tile.head.index, tile.kv_head_index, tile.first_query, tile.first_column});
  words.resize(word_count());
  return words;
}

QueryTile QueryTiles::from_words(std::span<const Value> words) const {
  const std::span<const Value> own = words.subspan(sequences.word_count());
  return {{sequences.from_words(words), own[0]}, own[1], own[2], slices_ > 1 ? own[3] : 0};
}

}  // namespace attnjit::attention
