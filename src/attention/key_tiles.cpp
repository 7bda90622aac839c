#include "attention/key_tiles.hpp"

namespace attnjit::attention {

KeyTiles::KeyTiles(const KernelContext& context, const BackwardPass& pass, Blocks blocks)
    : context(context),
      sizes(pass.sizes.pass_to(context.builder)),
      score_function(context),
      visibility(context.builder, context.variant.mask, sizes),
      query_blocks(context, pass),
      part_sums(context, pass),
      heads_per_part(context.builder.parameter("heads_per_part", pass.heads_per_part)),
      order_(context, {pass.sizes.batch, pass.sizes.kv_heads * pass.parts, pass.key_tiles, context.variant.mask.causal},
             blocks) {}

void KeyTiles::for_each_tile(const std::function<void(const KeyTile&)>& body) const {
  order_.for_each([&](const WorkItem& item) {
    body({.kv_head = {item.head.batch, item.head.index / part_sums.parts},
          .part = item.head.index % part_sums.parts,
          .first_key = item.rank * context.tiling.block_n});
  });
}

QueryWalk::QueryWalk(const KeyTiles& tiles, const KeyTile& tile)
    : blocks_(tiles.query_blocks),
      batch_(tile.kv_head.batch),
      first_head_(tile.kv_head.index * tiles.sizes.group + tile.part * tiles.heads_per_part),
      heads_(min(tiles.heads_per_part, tiles.sizes.group - tile.part * tiles.heads_per_part)),
      head_(tiles.context.builder, first_head_),
      block_(tiles.context.builder, blocks_.per_head() - 1),
      steps_(heads_ *
             max(blocks_.per_head() - tiles.visibility.first_query_seeing(tile.first_key) / blocks_.rows(), 0)) {}

void QueryWalk::advance() const {
  const Value next = head_ + 1;
  const Value wraps = next == first_head_ + heads_;
  block_.set(block_ - select(wraps, 1, 0));
  head_.set(select(wraps, first_head_, next));
}

}  // namespace attnjit::attention
