#include "attention/forward_state.hpp"

namespace attnjit::attention {

ForwardState::ForwardState(const QueryTiles& tiles, const tile::Team& team)
    : scores(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_n})),
      output(accumulator(team, {tiles.context.tiling.block_m, tiles.context.variant.head_dim})),
      softmax(scores, query_axis, tiles.score_function),
      tiles_(tiles),
      lse_(tiles.context, "lse") {}

void ForwardState::prepare_scores(const QueryTile& tile, const Value& first_key) const {
  const ScoreBlock block{scores, {tile.first_query, first_key}, query_axis};
  tiles_.score_function.apply(block);
  tiles_.visibility.apply(block);
}

tile::RegisterTile ForwardState::finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const {
  ir::Builder& builder = tiles_.context.builder;
  builder.comment("Normalise, and store lse and O");
  const std::vector<tile::Line> lines = output.lines(query_axis);
  const Value stores_lse = lse_.given() & output.leads_line(query_axis);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Normaliser normaliser = softmax.finish(totals[n]);
    lines[n].update([&](const Value& sum) { return sum * normaliser.inverse_sum; });
    const Value query = tile.first_query + lines[n].index;
    builder.store_global(lse_.address(tile.head, query), {normaliser.lse}, sizeof(float),
                         stores_lse & within(query, tiles_.sizes.queries));
  }
  return convert(output, tiles_.context.variant.dtype);
}

int ForwardState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  constexpr int addresses_and_counters = 24;
  // In halves of a register for each query. Only the specialised schedule holds the last weights beside new scores.
  const int weights = tiling.kind == ScheduleKind::specialised ? tiling.block_n : 0;
  const int query = tiling.uses(switches::query_in_registers) ? variant.head_dim : 0;
  const int halves = 2 * (variant.head_dim + tiling.block_n) + weights + query;
  return tiling.block_m * halves / (2 * tiling.warps * target.lanes) + addresses_and_counters;
}

}  // namespace attnjit::attention
