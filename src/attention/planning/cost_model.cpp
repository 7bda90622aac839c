#include "attention/planning/cost_model.hpp"

#include <array>

#include "attention/addressing/tensors.hpp"
#include "attention/work/block_exchange.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// These overheads are in keys, and take as long as visiting that many. Every item costs the first. A whole tile of
// partial results costs the second to write and to combine, and a call in which anything is cut costs the third.
constexpr int item_overhead = 96;
constexpr int partial_overhead = 352;
constexpr int combine_overhead = 128;

constexpr int fewest_keys = 128;

// The limits, as multiples of a thread block's fair share. Those above 1 try to fill the device in a single round.
constexpr std::array<float, CostModel::candidates> limits{infinity, 1.55F, 1.28F, 1.12F, 1.03F, 0.7F, 0.52F, 0.35F};

// An item counts as large if it costs at least this fraction of the top item.
constexpr float large = 0.7F;

int fewest_blocks(const Tiling& tiling) { return ceil_div(fewest_keys, tiling.block_n); }

// Returns the most keys that a tile of this many queries can see.
Value visible_keys(const KernelContext& context, const Sequence& sequence, const Value& queries) {
  const Variant& variant = context.variant;
  const auto number = [&](const char* name) { return context.number(name, ir::Type::i32); };
  Value keys = sequence.keys.count;
  if (variant.causal && variant.align == Align::top_left) keys = min(keys, sequence.queries.count);
  if (variant.window_left && (variant.causal || variant.window_right))
    keys = min(keys, number("window_left") + (variant.causal ? 0 : number("window_right")) + queries);
  if (variant.chunk) keys = min(keys, number("chunk") + queries);
  return keys;
}

}  // namespace

// Adding 2²³ leaves the integer in the float's mantissa.
Value nearest_integer(const Value& number) {
  return bit_cast(min(max(number, 0.0F), 0x1p22F) + 0x1p23F, ir::Type::i32) & 0x7fffff;
}

CostModel::CostModel(const Sequences& sequences, const WorkShape& shape)
    : sequences_(sequences),
      context_(sequences.context),
      shape_(shape),
      heads_(context_.builder.parameter("work_heads", shape.heads)) {}

Value CostModel::most_splits(const KernelContext& context) {
  const Tiling& tiling = context.tiling;
  const Value blocks = max(ceil_div(Sizes::on_host(context.program, context.variant).keys, tiling.block_n), 1);
  if (has_segments(context.variant, tiling)) return ceil_div(blocks, blocks_per_segment(tiling));
  // Cutting so short a walk saves less than the kernel that combines the results costs, even when it has none.
  const Value is_brief = blocks <= 2 * fewest_blocks(tiling);
  return select(is_brief, 1, min(ceil_div(blocks, fewest_blocks(tiling)), max_splits));
}

float CostModel::in_blocks(int keys) const {
  return static_cast<float>(keys) / static_cast<float>(context_.tiling.block_n);
}

Demand CostModel::demand(const Value& slot) const {
  const Tiling& tiling = context_.tiling;
  const Sizes& sizes = sequences_.sizes;
  const Sequence sequence = sequences_.in_lane_slot(slot);
  const Value queries = sequence.queries.extent;
  const Value tiles = select(slot < sizes.slots, tiles_of(sequences_, sequence, shape_), 0);
  const Value keys = max(visible_keys(context_, sequence, min(queries, tiling.queries())), 1);
  const Value narrows = Value(context_.variant.causal) & (tiles > 1) & !Value(context_.variant.has_short_walks());
  const int segment = blocks_per_segment(tiling) * tiling.block_n;
  return {.tiles = tiles * heads_,
          .rows = queries * sizes.heads,
          .walk = select(tiles > 0, ceil_div(keys, tiling.block_n), 1),
          .spread = select(narrows, min(as_float(queries) * reciprocal(as_float(keys)), 1.0F), 0.0F),
          .fill = min(as_float(shape_.rows_for(sizes, queries)) * (1.0F / static_cast<float>(shape_.tile_rows)), 1.0F),
          .streams = tiles == 1,
          .segments = max(sequence.keys.count - 1, 0) / segment - first_needed_key(context_, sequence) / segment + 1};
}

Value CostModel::splits(const Demand& demand, const Value& limit) const {
  if (has_segments(context_.variant, context_.tiling)) return select(demand.walk > limit, demand.segments, 1);
  return min(ceil_div(demand.walk, limit), max_splits);
}

Price CostModel::price(const Demand& demand, const Value& splits) const {
  const Value blocks = as_float(demand.walk) * reciprocal(as_float(splits));
  const Value overhead = select(splits > 1, demand.fill * in_blocks(partial_overhead * context_.tiling.cluster), 0.0F) +
                         in_blocks(item_overhead);
  const Value average = fma(blocks, fma(demand.spread, -0.5F, 1.0F), overhead);
  return {blocks + overhead, average * as_float(demand.tiles) * as_float(splits)};
}

Value CostModel::limit(const Value& candidate, const Value& fair) const {
  Value factor = limits[0];
  for (int n = 1; n < candidates; ++n) factor = select(candidate == n, limits.at(n), factor);
  return max(nearest_integer(fma(factor, max(fair, 1.0F), 0.49F)), fewest_blocks(context_.tiling));
}

Value CostModel::top_item(const Value& longest, const Value& limit) const {
  return as_float(longest) * reciprocal(as_float(min(ceil_div(longest, limit), max_splits))) + in_blocks(item_overhead);
}

// Small items can be spread evenly, but the large ones come in whole rounds, of which the last has the least of them.
// And no call is shorter than its largest item.
Value CostModel::finishing_time(const Demands& demands, const Value& limit, const Value& longest,
                                const Value& blocks) const {
  ir::Builder& builder = context_.builder;
  const int lanes = builder.target().lanes;
  const Value threshold = top_item(longest, limit) * large;
  const auto zero = [&] { return Variable(builder, Value(0.0F)); };
  const Variable total = zero();
  const Variable large_items = zero();
  const Variable large_cost = zero();
  const Variable largest = zero();
  const Variable least_large(builder, Value(infinity));
  builder.repeat(ceil_div(sequences_.sizes.slots, lanes), [&](const Value& round) {
    const Demand each = demands(round * lanes + builder.lane());
    const Value count = splits(each, limit);
    const Price cost = price(each, count);
    const Value margin = fma(-threshold, reciprocal(cost.largest), 1.0F);
    const Value fraction = select(margin < 0.0F, 0.0F, min(margin * reciprocal(max(each.spread, 0x1p-20F)), 1.0F));
    const Value items = as_float(each.tiles) * as_float(count) * fraction;
    total.set(total + cost.total);
    large_items.set(large_items + items);
    large_cost.set(fma(items * cost.largest, fma(each.spread * fraction, -0.5F, 1.0F), large_cost));
    least_large.set(min(least_large, select(items > 0.0F, cost.largest * fma(each.spread, -fraction, 1.0F), infinity)));
    largest.set(max(largest, select(each.tiles > 0, cost.largest, 0.0F)));
  });
  const Value per_block = reciprocal(as_float(blocks));
  const Value items = max(sum_over_lanes(builder, large_items), 1.0F);
  const Value rounds = as_float(nearest_integer(fma(items, per_block, 0.4995F)));
  const Value average = sum_over_lanes(builder, large_cost) * reciprocal(items);
  const Value in_rounds = fma(rounds - 1.0F, average, min(over_warp(builder, least_large, ir::min), average));
  const Value spread_evenly = sum_over_lanes(builder, total) * per_block;
  return max(max(spread_evenly, in_rounds), over_warp(builder, largest, ir::max)) +
         select(longest > limit, in_blocks(combine_overhead), 0.0F);
}

}  // namespace attnjit::attention
