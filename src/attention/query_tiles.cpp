#include "attention/query_tiles.hpp"

namespace attnjit::attention {

QueryTiles::QueryTiles(const KernelContext& context, int width, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      lists_(context, Side::queries),
      slices_(width / context.tiling.block_d),
      order_(
          order_work(sequences,
                     {Side::queries, context.tiling.block_m,
                      Sizes::on_host(context.program, context.variant).heads * pieces(), context.variant.is_uneven()},
                     grid)) {
  if (context.tiling.splits > 1) split_results.emplace(context).build_combine();
}

QueryTile QueryTiles::with_piece(const Head& head, const Value& kv_head_index, const Value& first_query,
                                 const Value& piece) const {
  return {head, kv_head_index, first_query, piece % slices_ * context.tiling.block_d,
          context.tiling.splits > 1 ? piece / slices_ : 0};
}

Blocks QueryTiles::key_blocks(const QueryTile& tile) const {
  const Blocks all = lists_.of(tile.head, tile.first_query);
  return split_results ? share_of(all, tile.split, context.tiling.splits, lists_.beyond_the_keys(tile.head.sequence))
                       : all;
}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  order_([&](const WorkItem& item) {
    const Head head{item.head.sequence, item.head.index / pieces()};
    body(with_piece(head, head.index / sequences.sizes.group,
                    first_row_of(context.variant, Side::queries, context.tiling.block_m, item),
                    item.head.index % pieces()));
  });
}

std::vector<Value> QueryTiles::to_words(const QueryTile& tile) const {
  std::vector<Value> words = tile.head.sequence.words;
  words.insert(words.end(), {tile.head.index, tile.kv_head_index, tile.first_query,
                             tile.split * slices_ + tile.first_column / context.tiling.block_d});
  words.resize(word_count());
  return words;
}

QueryTile QueryTiles::from_words(std::span<const Value> words) const {
  const std::span<const Value> own = words.subspan(sequences.word_count());
  return with_piece({sequences.from_words(words), own[0]}, own[1], own[2], pieces() > 1 ? own[3] : 0);
}

}  // namespace attnjit::attention
