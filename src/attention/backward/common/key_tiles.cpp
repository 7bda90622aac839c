#include "attention/backward/common/key_tiles.hpp"

namespace attnjit::attention {
namespace {

// With ordered sums, a tile may wait for those before it in its head. The more heads a section has, the further ahead
// those are, but the less of what they read is still in L2. Under a causal mask a tile is shorter than those that it
// waits for, and in a deterministic pass it waits for each of them.
Sections sections_of(const BackwardPass& pass) {
  const Variant& variant = pass.variant;
  if (!pass.design.orders_sums) return {};
  if (!variant.causal) return {.tiles_per_multiprocessor = variant.deterministic ? 2 : 1};
  constexpr int query_heads = 16;
  return {.tiles_per_multiprocessor = variant.key_width <= 64 ? 4 : 2,
          .fewest_heads = variant.deterministic ? max(query_heads / pass.parts.heads_in_each, 1) : 1};
}

}  // namespace

KeyTiles::KeyTiles(const KernelContext& context, const BackwardPass& pass, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      query_blocks(context, pass),
      part_sums(context, pass),
      lists_(pass.design.single_tile ? std::nullopt : std::make_optional<BlockLists>(context, Side::keys)),
      heads_per_part_(context.builder.parameter("heads_per_part", pass.parts.heads_in_each)),
      query_parts_(pass.parts.of_queries.is(1) ? 1 : Divisor(context.builder, "query_parts", pass.parts.of_queries)),
      grid_(grid),
      slices_(context.variant.key_width / context.tiling.block_d),
      order_(order_work(sequences,
                        {.side = Side::keys,
                         .tile_rows = context.tiling.block_n,
                         .heads = pass.sizes.kv_heads * pass.parts.count() * slices_,
                         .uneven = pass.design.orders_sums || (context.variant.is_uneven() && grid != Grid::drawing),
                         .waits = pass.design.orders_sums,
                         .counter = pass.counters,
                         .sections = sections_of(pass)},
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

// A block belongs to the same part in every tile, so a part never has to wait for another's sums.
Blocks KeyTiles::query_blocks_of(const KeyTile& tile) const {
  const int rows = context.tiling.block_m;
  const Value every = ceil_div(tile.kv_head.sequence.queries.extent, rows);
  Blocks all = lists_ ? lists_->of(tile.kv_head, tile.first_key) : blocks_in({every - 1, every}, rows);
  const Value stride = query_parts_.value();
  if (stride.is(1)) return all;
  const Value highest = context.variant.traits.listed ? 0 : select(all.count > 0, all.at(0).index, 0);
  const Value first = query_parts_.remainder(highest + tile.part);
  return {query_parts_.quotient(all.count + stride - 1 - first),
          [at = all.at, first, stride](const Value& step) { return at(first + step * stride); }};
}

std::pair<Value, Value> KeyTiles::heads_of(const KeyTile& tile) const {
  const Value before = query_parts_.quotient(tile.part) * heads_per_part_;
  const Value group = sequences.sizes.group;
  return {tile.kv_head.index * group + before, min(heads_per_part_, group - before)};
}

QueryWalk::QueryWalk(const KeyTiles& tiles, const KeyTile& tile, const std::pair<Value, Value>& heads)
    : sequence_(tile.kv_head.sequence),
      blocks_(tiles.query_blocks_of(tile)),
      first_head_(heads.first),
      heads_(heads.second),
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
