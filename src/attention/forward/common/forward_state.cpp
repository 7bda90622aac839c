#include "attention/forward/common/forward_state.hpp"

namespace attnjit::attention {
namespace {

using Detour = ForwardState::Detour;

// Repeats `body` until `is_over` holds after it. A detour leaves the innermost loop, which is then entered again.
void loop_with_detours(ir::Builder& builder, const std::function<std::optional<Detour>()>& body,
                       const std::function<Value()>& is_over) {
  builder.loop([&] {
    std::optional<Detour> detour;
    builder.loop([&] {
      detour = body();
      builder.break_if(is_over() | (detour ? detour->needed.get() : false));
    });
    if (detour) builder.when(detour->needed, detour->body);
    builder.break_if(detour ? is_over() : true);
  });
}

}  // namespace

ForwardState::ForwardState(const QueryTiles& tiles, const tile::Team& team, std::optional<tile::SharedTile> spare)
    : ForwardState(tiles, team, {{tiles.context.tiling.block_m, tiles.context.widths().value_slice}}, spare) {}

ForwardState::ForwardState(const QueryTiles& tiles, const tile::Team& team, const Part& part,
                           std::optional<tile::SharedTile> spare)
    : scores(accumulator(team, {part.extent.row, tiles.context.tiling.block_n})),
      output(accumulator(team, part.extent)),
      softmax(scores, query_axis, tiles.features.score_function, tiles.context.variant.dtype),
      tiles_(tiles),
      results_(tiles),
      token_descales_(tiles.context, scores, query_axis, softmax),
      spare_(spare),
      borrow_output_(part.borrow_output) {
  const Variant& variant = tiles.context.variant;
  if (variant.has(TensorId::q_descale) || variant.has(TensorId::k_descale))
    descale_.emplace(tiles.context.builder, ir::Type::f32);
  if (descale_ && tiles.features.score_function.is_plain()) softmax.allow_stretching();
  // A segment is too short to need a `LongSum`, whose pauses would depend on where a tile's walk starts.
  if (has_segments(variant, tiles.context.tiling)) {
    softmax.isolate_rows();
  } else if (tile::LongSum::most_terms(team, variant.dtype) > 0) {
    long_sum_.emplace(output, part.bulk_columns);
  }
}

// Testing chosen keys takes loads, which are best started while the scores are still being computed.
ScoreBlock ForwardState::block(const QueryTile& tile, const Block& keys) const {
  ScoreBlock block = keys.describe({scores, tile.head, {tile.first_query, keys.first_row}, query_axis});
  if (tile.head.list) block.partial = tiles_.features.visibility.may_hide(block);
  return block;
}

Value ForwardState::descale(const QueryTile& tile, std::initializer_list<TensorId> tensors) const {
  Value product = 1.0F;
  for (const TensorId tensor : tensors) {
    if (tiles_.context.variant.has(tensor))
      product = product * Lookup(tiles_.context).uniform(tensor, {tile.head.sequence.batch, tile.kv_head_index});
  }
  return product;
}

// With plain scores, a descale that is positive and of ordinary size is folded into the softmax's factor at no cost.
// Any other has to multiply the scores.
void ForwardState::begin(const QueryTile& tile) const {
  if (!descale_) return;
  const Value factor = descale(tile, {TensorId::q_descale, TensorId::k_descale});
  if (!tiles_.features.score_function.is_plain()) return descale_->set(factor);
  const Value ordinary = (factor >= 0x1p-60F) & (factor <= 0x1p60F);
  softmax.stretch(select(ordinary, factor, 1.0F));
  descale_->set(select(ordinary, 1.0F, factor));
}

void ForwardState::start_scores(const tile::LeftOperand& queries, const tile::SharedTile& keys) const {
  const int depth = tiles_.context.widths().keys;
  matmul(scores, first_columns(queries, depth), keys.columns(0, depth).transposed());
}

// Values in fp8 come transposed, and have no columns to spare.
void ForwardState::start_product(const tile::RegisterTile& weights, const tile::SharedTile& values) const {
  matmul_add(output, weights, values.is_transposed() ? values : values.columns(0, output.layout().extent.column));
}

void ForwardState::apply_function(const ScoreBlock& block) const {
  if (descale_) tiles_.context.builder.when(descale_->get() != 1.0F, [&] { scores.scale(*descale_); });
  token_descales_.apply_to_products(block);
  tiles_.features.score_function.apply(block);
}

void ForwardState::prepare_scores(const ScoreBlock& block) const {
  const Features& features = tiles_.features;
  apply_function(block);
  // A nonlinear score function is slow. Finding the maximum before the mask's branch lets the compiler interleave the
  // two; a block that is masked then has to be measured again.
  const bool early = !features.score_function.is_linear();
  if (early) softmax.measure();
  features.visibility.apply(block, [&] {
    if (early) softmax.measure();
  });
  if (!early) softmax.measure();
}

OnlineSoftmax::Weights ForwardState::weigh(const ScoreBlock& block, const tile::RegisterTile& into,
                                           const OnlineSoftmax::Pause& pause) const {
  OnlineSoftmax::Weights weights = softmax.exponentiate(into, pause);
  token_descales_.apply_to_weights(into);
  if (!tiles_.features.dropout.is_on()) return weights;
  tiles_.context.builder.comment("Dropout");
  block.with_tile(into).keep(tiles_.features.dropout.kept(block), 0);
  return weights;
}

// A weight that is NaN spoils its row through the softmax's sum, unless it comes from a value's descale.
tile::RegisterTile ForwardState::rounded_weights() const {
  const Variant& variant = tiles_.context.variant;
  return to_factor(scores, variant.dtype,
                   variant.has(TensorId::v_token_descale) ? tile::NaNs::kept : tile::NaNs::may_vanish);
}

void ForwardState::clear_output() const {
  output.fill(0.0F);
  if (long_sum_) long_sum_->reset();
}

void ForwardState::correct_output(const Correction& correction) const {
  ir::Builder& builder = tiles_.context.builder;
  builder.when(correction.needed, [&] {
    builder.comment("Rescale the output");
    with_output([&] {
      output.combine(output.spread(query_axis, {correction.factors.begin(), correction.factors.end()}),
                     std::multiplies{});
    });
    if (long_sum_) long_sum_->scale(correction.factors);
  });
}

// The pauses are in an outer loop, so that the inner loop has no branch for them.
void ForwardState::repeat(const QueryTile& tile, const Value& steps, const Step& body) const {
  const KernelContext& context = tiles_.context;
  ir::Builder& builder = context.builder;
  if (!long_sum_) {
    return builder.repeat(steps, [&](const Value& step) {
      if (const std::optional<Detour> detour = body(step, softmax.no_correction()))
        builder.when(detour->needed, detour->body);
    });
  }

  const int period = tile::LongSum::most_terms(output.team(), context.variant.dtype) / context.tiling.block_n;
  const Variable next(builder, Value(0));
  builder.when(steps > 0, [&] {
    builder.loop([&] {
      const Value pause = min(steps, next + period);
      // After a reference has moved down, the new weights are tiny beside the sums, and fp8's narrow accumulators would
      // lose them. So a descent also causes a pause.
      const Variable descended(builder, Value(false));
      const auto has_descended = [&] { return spare_ ? descended.get() : false; };
      const auto one_step = [&] {
        const Value step = next;
        const Correction correction = softmax.no_correction();
        std::optional<Detour> detour = body(step, correction);
        next.set(step + 1);
        if (spare_) descended.set(correction.descended);
        return detour;
      };
      loop_with_detours(builder, one_step, [&] { return (next >= pause) | has_descended(); });
      builder.break_if((next >= steps) & !has_descended());
      with_output([&] { long_sum_->relieve(place_of_bulk(tile), magnitudes()); });
      if (spare_) builder.break_if(next >= steps);
    });
  });
}

std::vector<Value> ForwardState::magnitudes() const {
  const bool narrow = scales_bulk(tiles_.context.variant);
  std::vector<Value> result;
  for (const OnlineSoftmax::Total& total : softmax.totals())
    result.push_back(narrow ? max(output.across_lanes(query_axis, total.sum, ir::add), 1.0F) : 1.0F);
  return result;
}

tile::LongSum::Place ForwardState::place_of_bulk(const QueryTile& tile) const {
  if (spare_) return *spare_;
  return tile::LongSum::GlobalRows{results_.scratch(tile), tile.first_row()};
}

void ForwardState::finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals,
                          const Store& store) const {
  if (long_sum_) long_sum_->gather(place_of_bulk(tile));
  tiles_.context.builder.comment("Normalise, and store lse and O");
  const Value common = tiles_.features.dropout.scale() * descale(tile, {TensorId::v_descale});
  const std::vector<LogSum> lses =
      results_.normalise(tile, output, common, [&](std::size_t line) { return softmax.finish(totals[line]); });
  // If the bulk was stored in the output's own rows, a store by TMA could overtake those earlier stores. So such a tile
  // is stored straight from registers.
  const auto bulk_in_place = [&] { return long_sum_ && !spare_ ? long_sum_->has_bulk() : false; };
  results_.store(tile, output, lses, store, store ? bulk_in_place() : true);
}

int ForwardState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target,
                            bool holds_weights) {
  constexpr int addresses_and_counters = 24;
  const Widths widths(variant, tiling, target);
  // These sizes are in halves of a register, for each query.
  const int weights = holds_weights ? tiling.block_n * size_of(variant.dtype) / 2 : 0;
  const int query = tiling.uses(Switch::query_in_registers) ? widths.keys * size_of(variant.dtype) / 2 : 0;
  const int halves = 2 * (widths.value_slice + tiling.block_n) + weights + query;
  return tiling.block_m * halves / (2 * tiling.warps * target.lanes) + addresses_and_counters;
}

}  // namespace attnjit::attention
