#include "attention/queries/query_tiles.hpp"

#include "attention/addressing/key_lists.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {

QueryTile tile_with_list(const KernelContext& context, const Head& kv_head, const Value& part, const Value& query,
                         const Value& first_column) {
  const Value group = Sizes::in_kernel(context).group;
  const int together = context.tiling.block_h;
  const Head heads{.sequence = kv_head.sequence,
                   .index = kv_head.index * group + part * together,
                   .together = together,
                   .count = min(group - part * together, together),
                   .list = list_of(context, kv_head, query)};
  return {heads, kv_head.index, query, first_column, {}};
}

QueryTiles::QueryTiles(const KernelContext& context, Grid grid)
    : context(context),
      sequences(context),
      features(context),
      lists_(context, Side::queries),
      slices_(context.variant.value_width / context.tiling.block_d),
      together_(context.tiling.packs_groups()
                    ? Divisor(context.builder, "group", Sizes::on_host(context.program, context.variant).group)
                    : context.tiling.block_h),
      shape_{Side::queries, context.tiling.queries(), head_tiles() * slices_, context.variant.is_uneven(),
             context.tiling.packs_groups()} {
  if (context.tiling.splits == 1) {
    order_ = order_work(sequences, shape_, grid);
  } else {
    splits.emplace(sequences, shape_, grid);
  }
}

Value QueryTiles::head_tiles() const {
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  if (context.tiling.packs_groups()) return min(sizes.kv_heads, sizes.heads);
  return context.tiling.block_h == 1 ? sizes.heads : sizes.kv_heads * ceil_div(sizes.group, context.tiling.block_h);
}

Head QueryTiles::heads_from(const Sequence& sequence, const Value& index, const Value& kv_head_index,
                            const Value& phase) const {
  const Value count = context.tiling.block_h > 1
                          ? min((kv_head_index + 1) * sequences.sizes.group - index, together_.value())
                          : together_.value();
  return {sequence, index, together_, count, phase};
}

QueryTile QueryTiles::tile_of(const WorkItem& item) const {
  const Sequence& sequence = item.head.sequence;
  const Value group = sequences.sizes.group;
  const Value across = item.head.index / slices_;
  const Value first_column = item.head.index % slices_ * context.tiling.block_d;
  if (context.tiling.packs_groups()) {
    const Value row = (shape_.tiles_for(sequences.sizes, sequence.queries.extent) - 1 - item.rank) * shape_.tile_rows;
    const Head heads = heads_from(sequence, across * group, across, together_.remainder(row));
    return {heads, across, together_.quotient(row), first_column, {}};
  }
  const int together = context.tiling.block_h;
  const Value per_group = ceil_div(group, together);
  const Value kv_head = across / per_group;
  if (context.variant.has_chosen_keys()) {
    // The tiles of one query are handed out together, so that its keys are fetched from memory only once.
    const Value place = across % per_group * sequence.queries.extent + item.rank;
    return tile_with_list(context, {sequence, kv_head}, place % per_group, place / per_group, first_column);
  }
  const Value index = together == 1 ? across : kv_head * group + across % per_group * together;
  const Value first_query = first_row_of(context.variant, Side::queries, shape_.tile_rows, item);
  return {heads_from(sequence, index, kv_head, 0), kv_head, first_query, first_column, {}};
}

Blocks QueryTiles::key_blocks(const QueryTile& tile) const {
  const auto [head, first_query] = tile.whole.value_or(std::pair(tile.head, tile.first_query));
  const Blocks all = lists_.of(head, first_query);
  return splits ? tile.share.of(all, lists_.beyond_the_keys(tile.head)) : all;
}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body, const Mailbox& mailbox) const {
  if (!splits) return order_([&](const WorkItem& item) { body(tile_of(item)); });
  const auto visit = [&](const WorkItem& item) {
    QueryTile tile = tile_of(item);
    splits->for_each_share(item, lists_.of(tile.head, tile.first_query), [&](const Share& share) {
      tile.share = share;
      body(tile);
    });
  };
  splits->for_each_item(visit, mailbox);
}

int QueryTiles::word_count(const Variant& variant, const Tiling& tiling) {
  return Sequences::word_count(variant) + 3 + (tiling.packs_groups() ? 1 : 0) +
         (tiling.block_d < variant.value_width ? 1 : 0) + (tiling.splits != 1 ? Share::word_count : 0);
}

std::vector<Value> QueryTiles::to_words(const QueryTile& tile) const {
  std::vector<Value> words = tile.head.sequence.words;
  words.insert(words.end(), {tile.head.index, tile.kv_head_index, tile.first_query});
  if (context.tiling.packs_groups()) words.push_back(tile.head.phase);
  if (slices_ > 1) words.push_back(tile.first_column / context.tiling.block_d);
  if (splits) std::ranges::copy(tile.share.to_words(), std::back_inserter(words));
  return words;
}

QueryTile QueryTiles::from_words(std::span<const Value> words) const {
  const std::span<const Value> own = words.subspan(Sequences::word_count(context.variant));
  std::size_t next = 3;
  const Value phase = context.tiling.packs_groups() ? own[next++] : 0;
  const Value slice = slices_ > 1 ? own[next++] % slices_ : 0;
  QueryTile tile{heads_from(sequences.from_words(words), own[0], own[1], phase), own[1], own[2],
                 slice * context.tiling.block_d, splits ? Share::from_words(own.subspan(next)) : Share{}};
  tile.head.list = list_of(context, tile.kv_head(), tile.first_query);
  return context.tiling.cluster == 1 ? tile : tile.without_rows(context.builder.rank() * context.tiling.block_m);
}

}  // namespace attnjit::attention
