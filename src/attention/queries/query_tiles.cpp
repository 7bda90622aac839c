#include "attention/queries/query_tiles.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {

QueryTiles::QueryTiles(const KernelContext& context, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      lists_(context, Side::queries),
      slices_(context.variant.value_width / context.tiling.block_d) {
  const Value tiles = head_tiles() * slices_;
  if (context.tiling.splits != 1) split_results.emplace(context, tiles);
  order_ = order_work(sequences,
                      {Side::queries, context.tiling.queries(),
                       split_results ? tiles * split_results->count_on_host() : tiles, context.variant.is_uneven()},
                      grid);
}

Value QueryTiles::head_tiles() const {
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  return context.tiling.block_h == 1 ? sizes.heads : sizes.kv_heads * ceil_div(sizes.group, context.tiling.block_h);
}

QueryTile QueryTiles::with_piece(const Head& head, const Value& kv_head_index, const Value& first_query,
                                 const Value& piece) const {
  return {head, kv_head_index, first_query, piece % slices_ * context.tiling.block_d,
          split_results ? piece / slices_ : 0};
}

Blocks QueryTiles::key_blocks(const QueryTile& tile) const {
  const Blocks all = lists_.of(tile.head, tile.first_query);
  return split_results ? split_results->share_of(all, tile.split, lists_.beyond_the_keys(tile.head.sequence)) : all;
}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  order_([&](const WorkItem& item) {
    const int together = context.tiling.block_h;
    const Value group = sequences.sizes.group;
    const Value per_split = context.builder.parameter("head_tiles", head_tiles());
    const Value number = item.head.index / slices_;
    const Value across = split_results ? number % per_split : number;
    const Value per_group = ceil_div(group, together);
    const Value skipped = across % per_group * together;
    const Value kv_head = across / per_group;
    const Head head = together == 1 ? Head{item.head.sequence, across}
                                    : Head{item.head.sequence, kv_head * group + skipped, together, group - skipped};
    body(with_piece(head, kv_head, first_row_of(context.variant, Side::queries, context.tiling.queries(), item),
                    (split_results ? number / per_split * slices_ : 0) + item.head.index % slices_));
  });
}

std::vector<Value> QueryTiles::to_words(const QueryTile& tile) const {
  std::vector<Value> words = tile.head.sequence.words;
  words.insert(words.end(), {tile.head.index, tile.kv_head_index, tile.first_query,
                             tile.split * slices_ + tile.first_column / context.tiling.block_d});
  words.resize(word_count(context.variant, context.tiling));
  return words;
}

QueryTile QueryTiles::from_words(std::span<const Value> words) const {
  const std::span<const Value> own = words.subspan(Sequences::word_count(context.variant));
  return with_piece({sequences.from_words(words), own[0]}, own[1], own[2],
                    has_pieces(context.variant, context.tiling) ? own[3] : 0);
}

}  // namespace attnjit::attention
