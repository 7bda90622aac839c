#include "attention/splits/even_splits.hpp"

#include "attention/addressing/key_lists.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int most_rounds = 4;

// Returns as many splits as fill the device once. If there are many keys, it returns enough to fill it several times,
// which evens out the last round of thread blocks and sequences of different lengths.
Value for_small_blocks(const Tiling& tiling, const Value& tiles, const Value& keys, const Value& places) {
  const int fewest_keys = 4 * tiling.stages * tiling.block_n;
  constexpr int many_keys = 2048;
  const Value once = min(places / tiles, keys / fewest_keys);
  const Value longer = min(ceil_div(most_rounds * places, tiles), keys / many_keys);
  return max(once, select(longer * tiles >= 2 * places, longer, 1));
}

// Persistent thread blocks work in whole rounds. This tries the most splits that fit into each number of rounds, and
// returns the one that ends soonest. Times are in blocks of keys.
Value for_persistent_blocks(const Tiling& tiling, const Value& tiles, const Value& keys, const Value& places) {
  constexpr int item_overhead = 1;
  const int partial_overhead = 2 * tiling.cluster;
  const Value blocks = ceil_div(keys, tiling.block_n);
  Value best = std::int64_t{1};
  Value soonest = ceil_div(tiles, places) * (blocks + item_overhead);
  for (int rounds = 1; rounds <= most_rounds; ++rounds) {
    const Value splits = max(min(rounds * places / tiles, min(blocks, max_splits)), 1);
    const Value each = ceil_div(blocks, splits) + item_overhead + partial_overhead;
    const Value time = ceil_div(tiles * splits, places) * each + partial_overhead;
    best = select(time < soonest, splits, best);
    soonest = min(time, soonest);
  }
  return best;
}

}  // namespace

Value even_splits(const KernelContext& context, const WorkShape& shape, Grid grid) {
  const Tiling& tiling = context.tiling;
  if (tiling.splits != 0) return tiling.splits;
  const Variant& variant = context.variant;
  const Sizes sizes = Sizes::on_host(context.program, variant);
  const Value tiles_down = shape.tiles_for(sizes, sizes.queries);
  const Value down = is_packed(variant, Side::queries) ? max(sizes.batch, tiles_down) : widen(sizes.batch) * tiles_down;
  const Value places = context.multiprocessors() * tiling.resident_blocks;
  Value keys = sizes.keys;
  if (variant.window_left && variant.causal)
    keys = min(keys, context.program.input("window_left", ir::Type::i32) + min(sizes.queries, tiling.queries()));
  if (variant.has_chosen_keys()) keys = list_places(context.program, variant);
  const auto choose = grid == Grid::one_per_tile ? for_small_blocks : for_persistent_blocks;
  return narrow(min(max(choose(tiling, max(widen(down) * shape.heads, 1), keys, places), 1), max_splits));
}

}  // namespace attnjit::attention
