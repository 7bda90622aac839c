#include "attention/forward_state.hpp"

#include "attention/sinks.hpp"

namespace attnjit::attention {

ForwardState::ForwardState(const QueryTiles& tiles, const tile::Team& team)
    : scores(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_n})),
      output(accumulator(team, {tiles.context.tiling.block_m, tiles.context.tiling.block_d})),
      softmax(scores, query_axis, tiles.features.score_function, tiles.context.variant.dtype),
      tiles_(tiles),
      lse_(tiles.context, "lse") {
  const Variant& variant = tiles.context.variant;
  if (variant.has("q_descale") || variant.has("k_descale")) descale_.emplace(tiles.context.builder, ir::Type::f32);
  if (descale_ && tiles.features.score_function.is_plain()) softmax.allow_stretching();
}

Value ForwardState::descale(const QueryTile& tile, std::initializer_list<const char*> tensors) const {
  Value product = 1.0F;
  for (const char* tensor : tensors) {
    if (tiles_.context.variant.has(tensor))
      product = product * Lookup(tiles_.context).uniform(tensor, {tile.head.sequence.batch, tile.kv_head_index});
  }
  return product;
}

// The softmax applies a descale for free, if that is positive and of ordinary size.
void ForwardState::begin(const QueryTile& tile) const {
  if (!descale_) return;
  const Value factor = descale(tile, {"q_descale", "k_descale"});
  if (!tiles_.features.score_function.is_plain()) return descale_->set(factor);
  const Value ordinary = (factor >= 0x1p-60F) & (factor <= 0x1p60F);
  softmax.stretch(select(ordinary, factor, 1.0F));
  descale_->set(select(ordinary, 1.0F, factor));
}

void ForwardState::prepare_scores(const ScoreBlock& block, bool measured) const {
  const Features& features = tiles_.features;
  if (descale_) tiles_.context.builder.when(descale_->get() != 1.0F, [&] { scores.scale(*descale_); });
  features.score_function.apply(block);
  // Ahead of the mask's branch, the maximum runs in the gaps of a slow score function.
  const bool early = measured && !features.score_function.is_linear();
  if (early) softmax.measure();
  features.visibility.apply(block, [&] {
    if (early) softmax.measure();
  });
  if (measured && !early) softmax.measure();
}

void ForwardState::weigh(const ScoreBlock& block) const {
  softmax.exponentiate();
  if (!tiles_.features.dropout.is_on()) return;
  tiles_.context.builder.comment("Dropout");
  block.keep(tiles_.features.dropout.kept(block), 0);
}

std::vector<Value> ForwardState::normalise(const QueryTile& tile,
                                           const std::vector<OnlineSoftmax::Total>& totals) const {
  const std::vector<tile::Line> lines = output.lines(query_axis);
  const Value common = tiles_.features.dropout.scale() * descale(tile, {"v_descale"});
  std::vector<Value> lses;
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Normaliser normaliser =
        with_sink(tiles_.context, tile.head.head_in(lines[n].index), tile.split == 0, softmax.finish(totals[n]));
    const Value factor = common.is_constant() ? normaliser.inverse_sum : normaliser.inverse_sum * common;
    lines[n].update([&](const Value& sum) { return sum * factor; });
    lses.push_back(normaliser.lse);
  }
  return lses;
}

void ForwardState::finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals,
                          const Store& store) const {
  const KernelContext& context = tiles_.context;
  context.builder.comment("Normalise, and store lse and O");
  const std::vector<Value> lses = normalise(tile, totals);
  const auto store_lses = [&](const Value& wanted, const auto& address) {
    const std::vector<tile::Line> lines = output.lines(query_axis);
    const Value stores = wanted & output.leads_line(query_axis) & (tile.first_column == 0);
    for (std::size_t n = 0; n < lines.size(); ++n) {
      const Value query = tile.first_query + tile.head.query_in(lines[n].index);
      context.builder.store_global(
          address(tile.head.head_in(lines[n].index), query), {lses[n]}, sizeof(float),
          stores & tile.head.has_head_in(lines[n].index) & within(query, tile.head.sequence.queries.extent));
    }
  };
  const auto store_output = [&](const tile::GlobalMatrix& to) {
    tile::store(to.from_column(tile.first_column), tile.first_row(), convert(output, to.dtype));
  };

  const std::optional<SplitResults>& parts = tiles_.split_results;
  const ir::Body as_part = [&] {
    if (!parts) return;
    store_lses(true, [&](const Head& head, const Value& query) { return parts->lse_address(head, tile.split, query); });
    store_output(parts->output(tile.head, tile.split));
  };
  context.builder.when(parts ? parts->count() > 1 : false, as_part, [&] {
    store_lses(lse_.given(), [&](const Head& head, const Value& query) { return lse_.address(head, query); });
    store ? store(tile, convert(output, context.variant.out_dtype))
          : store_output(StridedTensor(context, "o", Access::write)[tile.head]);
  });
}

int ForwardState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  constexpr int addresses_and_counters = 24;
  // In halves of a register for each query. Only the specialised schedule holds the last weights beside new scores.
  const int weights = tiling.kind == ScheduleKind::specialised ? tiling.block_n * size_of(variant.dtype) / 2 : 0;
  const int query = tiling.uses(switches::query_in_registers) ? variant.key_width * size_of(variant.dtype) / 2 : 0;
  const int halves = 2 * (tiling.block_d + tiling.block_n) + weights + query;
  return tiling.block_m * halves / (2 * tiling.warps * target.lanes) + addresses_and_counters;
}

}  // namespace attnjit::attention
