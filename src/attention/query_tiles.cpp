#include "attention/query_tiles.hpp"

#include <numeric>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

WorkShape work_shape(const KernelContext& context) {
  const Sizes sizes = Sizes::on_host(context.program);
  return {sizes.batch, sizes.heads, ceil_div(sizes.queries, context.tiling.block_m), context.variant.mask.causal};
}

}  // namespace

QueryTiles::QueryTiles(const KernelContext& context, Blocks blocks)
    : context(context),
      sizes(Sizes::on_host(context.program).pass_to(context.builder)),
      score_function(context),
      visibility(context.builder, context.variant.mask, sizes),
      order_(context, work_shape(context), blocks) {}

void QueryTiles::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  // Tiles count back from the last query, so that the one that is partly empty is the one with the fewest keys. They
  // keep to multiples of 64 where they can, as the blocks of keys do.
  const int block_m = context.tiling.block_m;
  const Value end = round_up(sizes.queries, std::gcd(block_m, 64));
  order_.for_each([&](const WorkItem& item) {
    body({.head = item.head,
          .kv_head_index = item.head.index / sizes.group,
          .first_query = end - (item.rank + 1) * block_m});
  });
}

KeyBlocks QueryTiles::key_blocks(const QueryTile& tile) const {
  return visibility.key_blocks({tile.first_query, context.tiling.block_m}, context.tiling.block_n);
}

}  // namespace attnjit::attention
