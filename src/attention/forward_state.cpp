#include "attention/forward_state.hpp"

#include "attention/sinks.hpp"

namespace attnjit::attention {

ForwardState::ForwardState(const QueryTiles& tiles, const tile::Team& team)
    : scores(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_n})),
      output(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_d})),
      softmax(scores, query_axis, tiles.features.score_function),
      tiles_(tiles),
      lse_(tiles.context, "lse") {}

void ForwardState::prepare_scores(const ScoreBlock& block) const {
  const Features& features = tiles_.features;
  features.score_function.apply(block);
  // Ahead of the mask's branch, the maximum runs in the gaps of a slow score function.
  const bool early = !features.score_function.is_linear();
  if (early) softmax.measure();
  features.visibility.apply(block, [&] {
    if (early) softmax.measure();
  });
  if (!early) softmax.measure();
}

void ForwardState::weigh(const ScoreBlock& block) const {
  softmax.exponentiate();
  if (!tiles_.features.dropout.is_on()) return;
  tiles_.context.builder.comment("Dropout");
  block.keep(tiles_.features.dropout.kept(block), 0);
}

tile::RegisterTile ForwardState::finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const {
  ir::Builder& builder = tiles_.context.builder;
  builder.comment("Normalise, and store lse and O");
  const std::vector<tile::Line> lines = output.lines(query_axis);
  const std::optional<SplitResults>& parts = tiles_.split_results;
  const Value stores_lse =
      (parts ? Value(true) : lse_.given()) & output.leads_line(query_axis) & (tile.first_column == 0);
  const Dropout& dropout = tiles_.features.dropout;
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Normaliser normaliser = with_sink(tiles_.context, tile.head, tile.split == 0, softmax.finish(totals[n]));
    const Value factor = dropout.is_on() ? normaliser.inverse_sum * dropout.scale() : normaliser.inverse_sum;
    lines[n].update([&](const Value& sum) { return sum * factor; });
    const Value query = tile.first_query + lines[n].index;
    builder.store_global(parts ? parts->lse_address(tile.head, tile.split, query) : lse_.address(tile.head, query),
                         {normaliser.lse}, sizeof(float),
                         stores_lse & within(query, tile.head.sequence.queries.extent));
  }
  return convert(output, parts ? DType::f32 : tiles_.context.variant.out_dtype);
}

tile::GlobalMatrix ForwardState::destination(const QueryTile& tile) const {
  const std::optional<SplitResults>& parts = tiles_.split_results;
  const tile::GlobalMatrix whole =
      parts ? parts->output(tile.head, tile.split) : StridedTensor(tiles_.context, "o", Access::write)[tile.head];
  return whole.from_column(tile.first_column);
}

int ForwardState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  constexpr int addresses_and_counters = 24;
  // In halves of a register for each query. Only the specialised schedule holds the last weights beside new scores.
  const int weights = tiling.kind == ScheduleKind::specialised ? tiling.block_n : 0;
  const int query = tiling.uses(switches::query_in_registers) ? variant.key_width * size_of(variant.dtype) / 2 : 0;
  const int halves = 2 * (tiling.block_d + tiling.block_n) + weights + query;
  return tiling.block_m * halves / (2 * tiling.warps * target.lanes) + addresses_and_counters;
}

}  // namespace attnjit::attention
