#include "attention/query_tiles.hpp"

namespace attnjit::attention {

QueryTiles::QueryTiles(const KernelContext& context, int width, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      lists_(context, Side::queries),
      slices_(width / context.tiling.block_d),
      order_(order_work(sequences,
                        {Side::queries, context.tiling.block_m,
                         Sizes::on_host(context.program, context.variant).heads * slices_, context.variant.is_uneven()},
                        grid)) {}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  order_([&](const WorkItem& item) {
    const Head head{item.head.sequence, item.head.index / slices_};
    body({.head = head,
          .kv_head_index = head.index / sequences.sizes.group,
          .first_query = first_row_of(context.variant, Side::queries, context.tiling.block_m, item),
          .first_column = item.head.index % slices_ * context.tiling.block_d});
  });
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
