// Forward on Hopper, in persistent blocks. Each consumer warpgroup starts a block's Q·Kᵀ together with the P·V of the
// block before, and does the new softmax while that runs.
#include <algorithm>

#include "attention/forward/common/forward.hpp"
#include "attention/forward/common/forward_state.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::RingReader;
using tile::SharedTile;

// A warp that misses its guess repeats half a step while all others wait. So each miss puts it in debt for this many
// steps, in later tiles too, and in debt it measures the scores first. It can save up for one miss, since even noise
// causes a few. No scores can then make guessing much slower than measuring.
constexpr int steps_for_a_miss = 128;

struct SharedPlan {
  SharedPlan(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : dtype(is_fp8(variant.dtype) ? DType::bf16 : variant.dtype),
        query_stages(tiling.uses(switches::overlap_tiles) && !tiling.uses(switches::query_in_registers) ? 2 : 1) {
    bytes = QueryPipeline::shared_bytes(variant, tiling, Pass::forward, query_stages);

    stages_output = variant.is_aligned("o") && variant.out_dtype != DType::f32 && tiling.splits == 1;
    const int slab = SharedTile::slab_columns(tiling.block_d, dtype);
    const int spare_slabs = std::max(target.shared_bytes - bytes, 0) / SharedTile::bytes({tiling.block_m, slab}, dtype);
    if (stages_output) staging_columns = std::min(spare_slabs * slab, tiling.block_d);
    if (staging_columns > 0 && SharedTile::slab_columns(staging_columns, dtype) != slab) staging_columns -= slab;
    if (is_fp8(variant.dtype)) staging_columns = tiling.block_d;
    stages_output &= staging_columns > 0;
    bytes += SharedTile::bytes({tiling.block_m, staging_columns}, dtype);
  }

  DType dtype;
  int query_stages;
  /// O leaves through whatever shared memory is left, or straight from registers if that is none.
  /// With fp8 the same memory holds the bulk of its sums.
  int staging_columns = 0;
  bool stages_output = false;
  int bytes = 0;
};

class ForwardConsumer {
 public:
  ForwardConsumer(const QueryPipeline& pipeline, const std::optional<SharedTile>& staging, bool stages_output,
                  const tile::Team& team)
      : pipeline_(pipeline),
        context_(pipeline.tiles.context),
        builder_(context_.builder),
        team_(team),
        state_(pipeline.tiles, team, is_fp8(context_.variant.dtype) ? staging : std::nullopt),
        weights_(operand_like(state_.scores, context_.variant.dtype)),
        query_(team, operand_layout(team, pipeline.resident_tiles.extent(), context_.variant.dtype),
               context_.variant.dtype),
        queries_(pipeline.resident_ring),
        keys_(pipeline.key_ring),
        values_(pipeline.value_ring),
        turns_(team, context_.tiling.uses(switches::ping_pong)),
        softmax_turns_(team, context_.tiling.uses(switches::softmax_turns)),
        work_(pipeline.work),
        debt_(builder_, Value(-steps_for_a_miss)) {
    if (staging && stages_output) store_ = store_through(*staging);
  }

  void emit() const {
    context_.tiling.uses(switches::overlap_tiles) ? overlapping_tiles() : separate_tiles();
    if (store_) tile::wait_for_stores(builder_);
  }

 private:
  struct Step {
    Value index;
    bool first = false;
    /// O += P·V for the block before starts with its scores, and is still running when they are ready.
    bool with_product = true;
  };

  using Store = ForwardState::Store;
  using Totals = std::vector<OnlineSoftmax::Total>;

  void separate_tiles() const {
    work_.for_each([&](const tile::WorkQueue::Message& message) {
      const QueryTile tile = pipeline_.tiles.from_words(message);
      first_block(tile, false);
      later_blocks(tile);
      last_product();
      state_.finish(tile, state_.softmax.totals(), store_);
    });
  }

  void overlapping_tiles() const {
    builder_.when(!work_.closed(), [&] {
      first_block(current_tile(), false);
      builder_.loop([&] {
        const QueryTile tile = current_tile();
        later_blocks(tile);
        const Totals totals = state_.softmax.totals();
        work_.next();
        builder_.when(work_.closed(), [&] { last_product(); }, [&] { first_block(current_tile(), true); });
        state_.finish(tile, totals, store_);
        builder_.break_if(work_.closed());
      });
    });
  }

  // 1 if this warpgroup sees nothing of the tile's first block, and there is another.
  Value skipped_blocks(const QueryTile& tile, const Blocks& blocks) const {
    if (!context_.tiling.uses(switches::skip_hidden)) return 0;
    constexpr int rows = ir::warps_per_warpgroup * tile::square;
    const Position first{tile.first_query + team_.warp / ir::warps_per_warpgroup * rows, blocks.at(0).first_row};
    const Position last{first.query + (rows - 1), first.key + (context_.tiling.block_n - 1)};
    return select(pipeline_.tiles.features.visibility.verdict(tile.head, first, last).some | (blocks.count == 1), 0, 1);
  }

  void first_block(const QueryTile& tile, bool with_last_product) const {
    builder_.comment("A new tile: its first block of keys");
    state_.begin(tile);
    const SharedTile queries = pipeline_.resident(0, queries_.wait());
    if (query_in_registers()) load(query_, queries);
    const Blocks blocks = pipeline_.tiles.key_blocks(tile);
    const Value skipped = skipped_blocks(tile, blocks);
    builder_.when(skipped > 0, [&] { keys_.skip(); });
    const ScoreBlock block =
        compute_scores(tile, blocks, {.index = skipped, .first = true, .with_product = with_last_product});
    state_.softmax.start();
    state_.weigh(block);
    if (with_last_product) finish_product();
    weights_.assign(state_.scores);
    builder_.when(skipped > 0, [&] {
      turns_.skip_turn();
      softmax_turns_.skip_turn();
      values_.skip();
    });
  }

  void later_blocks(const QueryTile& tile) const {
    state_.clear_output();
    const Blocks blocks = pipeline_.tiles.key_blocks(tile);
    const Value done = skipped_blocks(tile, blocks) + 1;
    const Value steps = blocks.count - done;
    state_.repeat(tile, steps, [&](const Value& step, const Correction& correction) {
      builder_.comment("The main loop: a later block of keys");
      const ScoreBlock block = compute_scores(tile, blocks, {.index = done + step});
      if (fixes_references()) {
        try_references(block, correction, step, steps);
      } else {
        state_.softmax.follow(correction);
        weigh_and_correct(block, correction);
      }
    });
    if (fixes_references()) debt_.set(max(debt_ - steps, -steps_for_a_miss));
    queries_.advance();
  }

  void weigh_and_correct(const ScoreBlock& block, const Correction& correction) const {
    if (!context_.tiling.uses(switches::overlap_softmax)) {
      finish_product();
      state_.correct_output(correction);
      state_.weigh(block);
      return weights_.assign(state_.scores);
    }
    softmax_turns_.wait_for_turn();
    state_.weigh(block);
    finish_product();
    weights_.assign(state_.scores);
    state_.correct_output(correction);
    // Only the branch above keeps ptxas from passing the turn before the exponentials.
    softmax_turns_.pass_turn();
  }

  // Most steps guess that the references still suit, and so save measuring the scores. The weights get registers of
  // their own, so that after a miss they can be made again from the scores.
  void try_references(const ScoreBlock& block, const Correction& correction, const Value& step,
                      const Value& steps) const {
    const OnlineSoftmax& softmax = state_.softmax;
    const bool overlap = context_.tiling.uses(switches::overlap_softmax);
    const auto follow = [&](const Value& anyway) {
      softmax.measure();
      softmax.follow(correction, anyway);
    };
    // A tile's first block may be mostly hidden, and then its references are too low to guess with.
    const Value renews = context_.variant.is_uneven() ? step == 0 : false;
    // Its last block holds the sequence's first keys, to which many models give much of the weight.
    const Value wary = renews | (step == steps - 1) | (step < debt_) | softmax.must_follow();
    builder_.when(wary, [&] { follow(renews); });
    if (!overlap) finish_product();
    softmax_turns_.wait_for_turn();
    const OnlineSoftmax::Weights tried = state_.weigh(block, RegisterTile(team_, state_.scores.layout()));
    if (overlap) finish_product();
    weights_.assign(tried.tile);
    const Value missed = softmax.are_too_large(tried) & !wary;
    builder_.when(missed | correction.needed, [&] {
      builder_.when(missed, [&] {
        follow(true);
        const OnlineSoftmax::Weights again = state_.weigh(block, state_.scores);
        weights_.assign(again.tile);
        for (std::size_t n = 0; n < again.sums.size(); ++n) tried.sums[n].set(again.sums[n]);
        debt_.set(max(debt_, step - steps_for_a_miss) + steps_for_a_miss);
      });
      state_.correct_output(correction);
    });
    softmax_turns_.pass_turn();
    softmax.add(tried);
  }

  // S = Q·Kᵀ, masked.
  ScoreBlock compute_scores(const QueryTile& tile, const Blocks& blocks, const Step& step) const {
    const SharedTile keys = pipeline_.keys.stage(keys_.wait());
    if (step.with_product) turns_.wait_for_turn();
    matmul(state_.scores, query_in_registers() ? tile::LeftOperand(query_) : pipeline_.resident(0, queries_.stage()),
           keys.transposed());
    if (step.with_product) {
      start_product();
      turns_.pass_turn();
    }

    ScoreBlock block = state_.block(tile, blocks.at(step.index));
    wait_for_matmuls(team_, step.with_product ? 1 : 0);
    block.bias = pipeline_.bias[keys_.stage()];
    if (!block.bias) keys_.release();
    if (!query_in_registers()) queries_.give_back(step.index == blocks.count - 1);
    if (query_in_registers() && step.first) queries_.give_back();
    state_.prepare_scores(block, !fixes_references() || step.first);
    if (block.bias) keys_.release();
    return block;
  }

  void start_product() const { matmul_add(state_.output, weights_, pipeline_.value_operand(values_.wait())); }

  // ptxas moves this wait up among the exponentials. Holding it back measures 4% slower.
  void finish_product() const {
    wait_for_matmuls(team_);
    values_.release();
  }

  void last_product() const {
    builder_.comment("The tile's last P V");
    start_product();
    finish_product();
  }

  QueryTile current_tile() const { return pipeline_.tiles.from_words(work_.current()); }
  bool query_in_registers() const { return context_.tiling.uses(switches::query_in_registers); }
  bool fixes_references() const { return context_.tiling.uses(switches::fixed_reference); }

  Store store_through(const SharedTile& staging) const {
    return [o = MappedTensor(context_, "o", store_box(staging), Access::write), staging](const QueryTile& tile,
                                                                                         const RegisterTile& output) {
      start_store(o[tile.head].from_column(tile.first_column), tile.first_query, output, staging);
    };
  }

  const QueryPipeline& pipeline_;

  const KernelContext& context_;
  ir::Builder& builder_;
  tile::Team team_;
  ForwardState state_;
  RegisterTile weights_;
  RegisterTile query_;
  RingReader queries_, keys_, values_;
  tile::PingPong turns_, softmax_turns_;
  tile::WorkQueue::Reader work_;
  /// The step of the current tile at which this warp will have paid for its misses.
  Variable debt_;
  Store store_;
};

}  // namespace

Budget specialised_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return {.shared_bytes = SharedPlan(variant, tiling, target).bytes,
          .registers = ForwardState::registers(variant, tiling, target),
          .register_limit = tile::registers_per_consumer(target, tiling.warps, QueryPipeline::producer_warps(variant))};
}

void build_specialised_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  ir::Builder& builder = program.add_kernel("attnjit_forward", QueryPipeline::producer_warps(variant) + tiling.warps);
  builder.await_earlier();
  const SharedPlan plan(variant, tiling, program.target());
  const QueryPipeline pipeline({program, builder, variant, tiling}, Pass::forward, plan.query_stages);
  std::optional<SharedTile> staging;
  if (plan.staging_columns > 0)
    staging.emplace(builder, "O", tile::Offset{tiling.block_m, plan.staging_columns}, plan.dtype);
  pipeline.run([&](const tile::Team& team) { ForwardConsumer(pipeline, staging, plan.stages_output, team).emit(); });
  if (pipeline.tiles.split_results) pipeline.tiles.split_results->build_combine();
}

}  // namespace attnjit::attention
