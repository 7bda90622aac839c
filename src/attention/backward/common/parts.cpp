#include "attention/backward/common/parts.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr int most_rounds = 4;
constexpr int most_parts = 64;

// Times are in queries, and take as long as a tile does to visit that many. Every tile or part costs the first. A part
// costs the second to write and to add up, and the kernel that adds up costs the third.
constexpr int tile_overhead = 96;
constexpr int part_overhead = 128;
constexpr int sum_overhead = 96;

// The numbers of blocks of queries that the tiles of one head visit.
struct Walks {
  Walks(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const Sizes& sizes) {
    const auto number = [&](const char* name) { return widen(program.input(name, ir::Type::i32)); };
    const auto in_each = [&](Side side) {
      return widen(is_packed(variant, side) ? ceil_div(sizes.rows(side), max(sizes.batch, 1)) : sizes.rows(side));
    };
    Value queries = in_each(Side::queries);
    const Value keys = max(in_each(Side::keys), 1);
    // Under a causal mask, the last tiles miss as many queries as there are of both queries and keys.
    const Value both = min(queries, keys);
    Value typical = variant.causal ? queries - both * both / (2 * keys) : queries;
    if (variant.window_left && (variant.causal || variant.window_right))
      queries = min(queries, number("window_left") + (variant.causal ? 0 : number("window_right")) + tiling.block_n);
    if (variant.chunk) queries = min(queries, number("chunk") + tiling.block_n);
    longest = max(ceil_div(queries, tiling.block_m), 1);
    average = max(ceil_div(min(typical, queries), tiling.block_m), 1);
  }

  Value longest;
  Value average;
};

}  // namespace

// It tries the most parts that fit into each number of rounds.
Parts choose_parts(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const Value& places) {
  const Sizes sizes = Sizes::on_host(program, variant);
  const Value group = max(sizes.group, 1);
  Parts best{.heads_in_each = group};
  if (tiling.block_d < variant.key_width || variant.tiles_single_queries()) return best;

  const Value tiles = max(widen(sizes.kv_heads) * TileNumbers(variant, sizes, Side::keys, tiling.block_n).count(), 1);
  const Walks walks(program, variant, tiling, sizes);
  const auto time_of = [&](const Parts& parts) {
    const Value is_cut = parts.count() > 1;
    const auto cost = [&](const Value& blocks) {
      return ceil_div(blocks, parts.of_queries) * parts.heads_in_each * tiling.block_m + tile_overhead +
             select(is_cut, part_overhead, 0);
    };
    // Equal items come in whole rounds. If their lengths vary widely, the short ones fill the gaps.
    const Value items = tiles * parts.count();
    const Value spread = items * cost(walks.average) / places + cost(walks.average) / 8;
    const Value in_rounds = ceil_div(items, places) * cost(walks.average);
    return max(select(4 * walks.average <= 3 * walks.longest, spread, in_rounds), cost(walks.longest)) +
           select(is_cut, sum_overhead, 0);
  };
  Value soonest = time_of(best);
  for (int rounds = 1; rounds <= most_rounds; ++rounds) {
    const Value wanted = narrow(max(min(rounds * places / tiles, most_parts), 1));
    Parts tried{.heads_in_each = ceil_div(group, min(wanted, group))};
    tried.of_heads = ceil_div(group, tried.heads_in_each);
    tried.of_queries = narrow(min(wanted / tried.of_heads, walks.longest));
    const Value time = time_of(tried);
    for (const auto field : {&Parts::heads_in_each, &Parts::of_heads, &Parts::of_queries})
      best.*field = select(time < soonest, tried.*field, best.*field);
    soonest = min(time, soonest);
  }
  return best;
}

}  // namespace attnjit::attention
