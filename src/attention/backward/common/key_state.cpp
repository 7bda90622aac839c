#include "attention/backward/common/key_state.hpp"

#include <algorithm>

#include "attention/backward/common/score_gradient.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;

constexpr tile::Axis transposed_query_axis = tile::Axis::column;

}  // namespace

KeyState::KeyState(const KeyTiles& tiles, const KeyBuffers& buffers, const tile::Team& all, Handover handover)
    : tiles_(tiles),
      context_(tiles.context),
      buffers_(buffers),
      handover_(std::move(handover)),
      paired_(context_.tiling.uses(Switch::paired_warps)),
      all_(all),
      team_(paired_ ? tile::Team{all.builder, all.warp % (all.warps / 2), all.warps / 2, all.unit} : all),
      product_(paired_ ? all.warp / team_.warps : 0),
      factor_(team_, accumulator_layout(team_, {context_.tiling.block_n, context_.tiling.block_m}),
              context_.variant.dtype),
      dk_(accumulator(team_, {context_.tiling.block_n, context_.widths().key_slice})),
      dv_(paired_ ? dk_ : accumulator(team_, {context_.tiling.block_n, context_.widths().value_slice})),
      results_(tiles) {
  if (!paired_ && all.unit == tile::MatrixUnit::warpgroup)
    held_weights_.emplace(team_, factor_.layout(), factor_.dtype());
}

void KeyState::reset() const {
  dk_.fill(0.0F);
  if (!paired_) dv_.fill(0.0F);
}

std::optional<RegisterTile> KeyState::hold(const KeyTile& tile, int columns) const {
  return hold_either(team_, {context_.tiling.block_n, columns}, product_, context_, {TensorId::k, TensorId::v},
                     tile.kv_head, tile.first_key);
}

void KeyState::compute_score_gradients(const KeyStep& step) const {
  context_.builder.comment("S^T = K Q^T and dP^T = V dO^T");
  paired_ ? compute_paired(step) : compute_unpaired(step);
}

void KeyState::compute_unpaired(const KeyStep& step) const {
  // The test for coarse rows loads from shared memory, and ptxas would wait for that load if it came between the two
  // matmuls. So it goes before them where there are registers to spare, and otherwise after them.
  std::optional<Value> coarse;
  if (context_.variant.key_width <= 64) coarse = statistics(step).has_coarse_rows();
  const RegisterTile scores = start_product(step, KeyBuffers::score_product);
  // The exponentials run during the matmul for dP. An asynchronous one must start before them. Any other comes after
  // them and their branches, and takes them in between its instructions.
  const bool follows = tile::overlaps_softmax(context_.builder.target());
  std::optional<RegisterTile> early;
  if (!follows) early = start_product(step, KeyBuffers::gradient_product);
  const ScoreBlock place = step.queries.describe(block(scores, step));
  wait_for_matmuls(team_, 1);
  const RegisterTile weights = to_weights(place, step, coarse ? *coarse : statistics(step).has_coarse_rows());
  const RegisterTile gradient =
      early ? *early : start_product(step, KeyBuffers::gradient_product, static_cast<int>(scores.registers().size()));
  wait_for_matmuls(team_);
  subtract_deltas(gradient, step);
  gradient.combine(scores.values(), std::multiplies{});
  factor_.assign_factor(gradient);
  held_weights_ ? held_weights_->assign(weights) : add_to_values(to_factor(weights, factor_.dtype()), step);
}

void KeyState::add_to_values(const RegisterTile& weights, const KeyStep& step) const {
  context_.builder.comment("dV += P^T dO");
  matmul_add(dv_, weights, streamed_slice(step, KeyBuffers::gradient_product));
}

void KeyState::compute_paired(const KeyStep& step) const {
  const RegisterTile result = start_product(step, product_);
  const Value coarse = statistics(step).has_coarse_rows();
  wait_for_matmuls(team_);
  context_.builder.when(
      holds_score_gradients(),
      [&] {
        subtract_deltas(result, step);
        handover_.receive([&](const Value& stage) {
          result.combine(load_registers(result, buffers_.weights(stage)), std::multiplies{});
        });
        factor_.assign_factor(result);
      },
      [&] {
        const RegisterTile weights = to_weights(step.queries.describe(block(result, step)), step, coarse);
        handover_.send([&](const Value& stage) { store_registers(buffers_.weights(stage), result); });
        factor_.assign_factor(weights);
      });
}

RegisterTile KeyState::start_product(const KeyStep& step, const Value& product, int exponentials) const {
  RegisterTile result(team_, factor_.layout());
  const bool held = step.values && product.is(KeyBuffers::gradient_product);
  const int depth = product.is(KeyBuffers::score_product) ? context_.widths().keys : context_.widths().values;
  const WideOperand left(held ? tile::LeftOperand(*step.values) : buffers_.owned(step.owned_stage, product), step.held);
  left.start_product(result, buffers_.streamed(step.stage, product), depth, exponentials);
  return result;
}

ScoreBlock KeyState::block(const RegisterTile& tile, const KeyStep& step) const {
  return {
      tile, step.head, {step.queries.first_row, step.tile.first_key}, transposed_query_axis, buffers_.bias[step.stage]};
}

StagedStatistics KeyState::statistics(const KeyStep& step) const {
  return {factor_, context_.tiling.block_m, [this, stage = step.stage] { return buffers_.statistics(stage); }};
}

RegisterTile KeyState::to_weights(const ScoreBlock& scores, const KeyStep& step, const Value& coarse) const {
  return recompute_weights(scores, tiles_.features, factor_.dtype(), statistics(step).for_weights(coarse));
}

void KeyState::subtract_deltas(const RegisterTile& gradient, const KeyStep& step) const {
  to_differences(block(gradient, step), tiles_.features.dropout, statistics(step).read(&Statistics::delta));
}

tile::SharedTile KeyState::streamed_slice(const KeyStep& step, const Value& product) const {
  const RegisterTile& gradient = product.is(KeyBuffers::score_product) ? dk_ : dv_;
  return buffers_.streamed(step.stage, product).columns(step.tile.first_column, gradient.layout().extent.column);
}

void KeyState::accumulate(const KeyStep& step) const {
  context_.builder.comment(paired_ ? "dV += P^T dO, or dK += dS^T Q" : "dK += dS^T Q");
  matmul_add(dk_, factor_, streamed_slice(step, paired_ ? product_ ^ 1 : KeyBuffers::score_product));
  if (held_weights_) add_to_values(*held_weights_, step);
}

void KeyState::publish(const Value& gradient_stage) const {
  tile::store(buffers_.score_gradients(gradient_stage), factor_);
}

RegisterTile KeyState::start_query_gradient(const Value& owned_stage, const Value& gradient_stage) const {
  context_.builder.comment("dQ = dS K");
  RegisterTile gradient = query_gradient_tile(context_, all_, all_.unit);
  matmul(gradient, buffers_.score_gradients(gradient_stage).transposed(),
         buffers_.owned(owned_stage, KeyBuffers::score_product).columns(0, gradient.layout().extent.column));
  return gradient;
}

void KeyState::store(const KeyTile& tile) const {
  context_.builder.comment("Store dK and dV");
  const auto store_dv = [&] { results_.store(tile, dv_, PartSums::dv); };
  if (!paired_) store_dv();
  context_.builder.when(holds_score_gradients(), [&] { results_.store(tile, dk_, PartSums::dk); }, store_dv);
}

int KeyState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target, bool holds_values) {
  constexpr int addresses_and_counters = 24;
  // Whether or not the warps are paired, the thread block as a whole holds two tiles of scores, and one each of dK and
  // dV.
  const int scores = tiling.block_n * tiling.block_m;
  const int while_weighing = 2 * scores;
  const int while_adding = scores + (tiling.uses(Switch::split) ? 0 : tiling.block_m * variant.key_width);
  const int values = holds_values ? tiling.block_n * variant.value_width * size_of(variant.dtype) / 4 : 0;
  const Widths widths(variant, tiling, target);
  return (tiling.block_n * (widths.key_slice + widths.value_slice) + values + std::max(while_weighing, while_adding)) /
             (tiling.warps * target.lanes) +
         addresses_and_counters;
}

}  // namespace attnjit::attention
