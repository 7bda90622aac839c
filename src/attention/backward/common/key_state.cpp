#include "attention/backward/common/key_state.hpp"

#include <algorithm>
#include <bit>

#include "attention/backward/common/score_gradient.hpp"
#include "support/arithmetic.hpp"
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
      dk_tensor_(context_, TensorId::dk, Access::write),
      dv_tensor_(context_, TensorId::dv, Access::write) {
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
  if (context_.variant.key_width <= 64) coarse = has_coarse_rows(step);
  const RegisterTile scores = start_product(step, KeyBuffers::score_product);
  const RegisterTile gradient = start_product(step, KeyBuffers::gradient_product);
  const ScoreBlock place = step.queries.describe(block(scores, step));
  wait_for_matmuls(team_, 1);
  const RegisterTile weights = to_weights(place, step, coarse ? *coarse : has_coarse_rows(step));
  wait_for_matmuls(team_);
  subtract_deltas(gradient, step);
  gradient.combine(scores.values(), std::multiplies{});
  factor_.assign(gradient);
  held_weights_ ? held_weights_->assign(weights) : add_to_values(convert(weights, factor_.dtype()), step);
}

void KeyState::add_to_values(const RegisterTile& weights, const KeyStep& step) const {
  context_.builder.comment("dV += P^T dO");
  matmul_add(dv_, weights, streamed_slice(step, KeyBuffers::gradient_product));
}

void KeyState::compute_paired(const KeyStep& step) const {
  const RegisterTile result = start_product(step, product_);
  const Value coarse = has_coarse_rows(step);
  wait_for_matmuls(team_);
  context_.builder.when(
      holds_score_gradients(),
      [&] {
        subtract_deltas(result, step);
        handover_.receive([&](const Value& stage) {
          result.combine(load_registers(result, buffers_.weights(stage)), std::multiplies{});
        });
        factor_.assign(result);
      },
      [&] {
        const RegisterTile weights = to_weights(step.queries.describe(block(result, step)), step, coarse);
        handover_.send([&](const Value& stage) { store_registers(buffers_.weights(stage), result); });
        factor_.assign(weights);
      });
}

RegisterTile KeyState::start_product(const KeyStep& step, const Value& product) const {
  RegisterTile result(team_, factor_.layout());
  const bool held = step.values && product.is(KeyBuffers::gradient_product);
  const int depth = product.is(KeyBuffers::score_product) ? context_.widths().keys : context_.widths().values;
  const WideOperand left(held ? tile::LeftOperand(*step.values) : buffers_.owned(step.owned_stage, product), step.held);
  left.start_product(result, buffers_.streamed(step.stage, product), depth);
  return result;
}

ScoreBlock KeyState::block(const RegisterTile& tile, const KeyStep& step) const {
  return {
      tile, step.head, {step.queries.first_row, step.tile.first_key}, transposed_query_axis, buffers_.bias[step.stage]};
}

ir::SharedAddress KeyState::statistics(const KeyStep& step, Statistics::Field field) const {
  return buffers_.statistics(step.stage) + Statistics::offset(field, context_.tiling.block_m);
}

// Returns whether any of the queries that this lane checks is coarse. Together, the warp's lanes check the whole block.
Value KeyState::has_coarse_rows(const KeyStep& step) const {
  ir::Builder& builder = context_.builder;
  const int rows = context_.tiling.block_m;
  // A lane that holds few queries checks just those, which spares a register for the address.
  if (factor_.layout().offsets(transposed_query_axis).size() <= 8) {
    Value any = false;
    for (const Value& lse : load_line_values(factor_, transposed_query_axis, statistics(step, &Statistics::lse)))
      any = any | (lse != 0);
    return any;
  }
  const int lanes = builder.target().lanes;
  const int each = std::min(static_cast<int>(std::bit_ceil<unsigned>(ceil_div(rows, lanes))), 4);
  Value bits = 0;
  for (int done = 0; done < rows; done += lanes * each) {
    const Value first = builder.lane() * each + done;
    const Value row = done + lanes * each <= rows ? first : min(first, rows - each);
    for (const Value& word : builder.load_shared(statistics(step, &Statistics::lse) + row * 4, ir::Type::i32, 4 * each))
      bits = bits | word;
  }
  return bits != 0;
}

RegisterTile KeyState::to_weights(const ScoreBlock& scores, const KeyStep& step, const Value& coarse) const {
  const auto read = [&](Statistics::Field field) {
    return load_line_values(scores.tile, transposed_query_axis, statistics(step, field));
  };
  const auto any_coarse_or = [&](const Value& other) { return context_.builder.any(coarse | other); };
  return recompute_weights(scores, tiles_.features, factor_.dtype(), {any_coarse_or, read});
}

void KeyState::subtract_deltas(const RegisterTile& gradient, const KeyStep& step) const {
  to_differences(block(gradient, step), tiles_.features.dropout,
                 load_line_values(gradient, transposed_query_axis, statistics(step, &Statistics::delta)));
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
  const auto store_dv = [&] {
    dv_.scale(tiles_.features.dropout.scale());
    store(tile, dv_, PartSums::dv);
  };
  if (!paired_) store_dv();
  context_.builder.when(
      holds_score_gradients(),
      [&] {
        dk_.scale(tiles_.features.score_function.uniform_slope());
        store(tile, dk_, PartSums::dk);
      },
      store_dv);
}

void KeyState::store(const KeyTile& tile, const RegisterTile& gradient, PartSums::Gradient which) const {
  const PartSums& sums = tiles_.part_sums;
  const StridedTensor& tensor = which == PartSums::dk ? dk_tensor_ : dv_tensor_;
  context_.builder.when(
      sums.parts == 1,
      [&] {
        tile::store(tensor[tile.kv_head].from_column(tile.first_column), tile.first_key,
                    convert(gradient, context_.variant.dtype));
      },
      [&] {
        store_registers(sums.address(tile.kv_head, tile.first_key / context_.tiling.block_n, tile.part, which),
                        gradient);
      });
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
