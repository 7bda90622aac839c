#include "attention/backward/common/key_tiles.hpp"

namespace attnjit::attention {

KeyTiles::KeyTiles(const KernelContext& context, const BackwardPass& pass, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      lists(context, Side::keys),
      query_blocks(context, pass),
      part_sums(context, pass),
      heads_per_part(context.builder.parameter("heads_per_part", pass.heads_per_part)),
      grid_(grid),
      slices_(context.variant.key_width / context.tiling.block_d),
      order_(order_work(sequences,
                        {Side::keys, context.tiling.block_n, pass.sizes.kv_heads * pass.parts * slices_,
                         context.variant.is_uneven() && grid != Grid::drawing},
                        grid)) {}

KeyTile KeyTiles::tile_of(const Head& kv_head, const Value& piece, const Value& first_key, const Value& ascends) const {
  return slices_ > 1 ? KeyTile{kv_head, 0, first_key, piece * context.tiling.block_d, ascends}
                     : KeyTile{kv_head, piece, first_key, 0, ascends};
}

void KeyTiles::for_each_tile(const std::function<void(const KeyTile&)>& body) const {
  order_([&](const WorkItem& item) {
    const Value pieces = part_sums.parts * slices_;
    body(tile_of({item.head.sequence, item.head.index / pieces}, item.head.index % pieces,
                 first_row_of(context.variant, Side::keys, context.tiling.block_n, item), item.is_second));
  });
}

std::vector<Value> KeyTiles::to_words(const KeyTile& tile) const {
  std::vector<Value> words = tile.kv_head.sequence.words;
  words.insert(words.end(), {tile.kv_head.index, tile.part + tile.first_column / context.tiling.block_d, tile.first_key,
                             tile.ascends});
  words.resize(word_count(context.variant, grid_));
  return words;
}

KeyTile KeyTiles::from_words(std::span<const Value> words) const {
  const std::span<const Value> own = words.subspan(Sequences::word_count(context.variant));
  return tile_of({sequences.from_words(words), own[0]}, own[1], own[2],
                 is_dynamic(context.variant, Side::keys, grid_) ? 0 : own[3]);
}

QueryWalk::QueryWalk(const KeyTiles& tiles, const KeyTile& tile)
    : sequence_(tile.kv_head.sequence),
      blocks_(tiles.lists.of(tile.kv_head, tile.first_key)),
      first_head_(tile.kv_head.index * tiles.sequences.sizes.group + tile.part * tiles.heads_per_part),
      heads_(min(tiles.heads_per_part, tiles.sequences.sizes.group - tile.part * tiles.heads_per_part)),
      ascends_(tile.ascends),
      head_(tiles.context.builder, first_head_),
      step_(tiles.context.builder, (blocks_.count - 1) * ascends_) {}

void QueryWalk::advance() const {
  const Value next = head_ + 1;
  const Value wraps = next == first_head_ + heads_;
  step_.set(step_ + select(wraps, 1 - 2 * ascends_, 0));
  head_.set(select(wraps, first_head_, next));
}

}  // namespace attnjit::attention
