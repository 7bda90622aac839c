// The specialised forward kernel, for Hopper. Its thread blocks are persistent. Each consumer warpgroup starts Q·Kᵀ for
// one block of keys together with P·V for the block before, and computes the new block's softmax while P·V runs.
#include "attention/forward/specialised/kernel.hpp"

#include <algorithm>

#include "attention/forward/specialised/epilogue.hpp"
#include "attention/forward/specialised/softmax_policy.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::RingReader;
using tile::SharedTile;

constexpr int warpgroup_rows = ir::warps_per_warpgroup * tile::square;

QueryPipeline::Options pipeline_options(const Variant& variant, const Tiling& tiling) {
  // If picking a tile reads no memory, it can be done while the kernel before is still ending.
  const bool picks_early = variant.tensors.empty() && variant.indexed.empty() && !variant.traits.listed &&
                           !tiling.is_planned() && !tiling.uses(Switch::dynamic_order);
  const bool overlaps = tiling.uses(Switch::overlap_tiles);
  return {.grid = tiling.uses(Switch::dynamic_order) ? Grid::drawing : Grid::persistent,
          .resident_stages = overlaps && !tiling.uses(Switch::query_in_registers) ? 2 : 1,
          .prefetches = !overlaps,
          .evicts = tiling.uses(Switch::evict_first),
          .loaders_await = picks_early};
}

struct Buffers {
  Buffers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : pipeline(layout, variant, tiling, pipeline_options(variant, tiling)),
        staging(layout, variant, tiling, target) {}

  tile::SharedLayout layout;
  QueryPipeline::Buffers pipeline;
  OutputStaging staging;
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
        turns_(team, context_.tiling),
        work_(pipeline.work),
        softmax_(context_.tiling, context_.variant, state_, weights_, turns_,
                 {.finish = [this] { finish_product(); }, .hold_back = [this] { values_.wait(); }}),
        epilogue_(context_, state_, stages_output ? staging : std::nullopt) {}

  void emit() const {
    context_.tiling.uses(Switch::overlap_tiles) ? overlapping_tiles() : separate_tiles();
    epilogue_.drain();
  }

 private:
  struct Step {
    Value index;
    bool first = false;
    /// If true, O += P·V for the previous block is started together with this block's Q·Kᵀ, and is still running when
    /// the scores are ready.
    bool with_product = true;
  };

  using Totals = std::vector<OnlineSoftmax::Total>;

  void separate_tiles() const {
    work_.for_each([&](const tile::WorkQueue::Message& message) {
      const QueryTile tile = pipeline_.tiles.from_words(message);
      builder_.when(
          is_idle(tile), [&] { sit_out(tile); },
          [&] {
            first_block(tile, false);
            later_blocks(tile);
            last_product();
            epilogue_.store(tile, state_.softmax.totals());
          });
    });
  }

  void overlapping_tiles() const {
    if (!rests()) return builder_.when(!work_.closed(), [&] { run_of_tiles(); });
    builder_.loop([&] {
      builder_.break_if(work_.closed());
      builder_.when(
          !is_idle(current_tile()), [&] { run_of_tiles(); },
          [&] {
            sit_out(current_tile());
            work_.next();
          });
    });
  }

  // Takes tiles, each of which starts before the last has ended, until there is none or this warpgroup is idle in one.
  void run_of_tiles() const {
    const auto is_over = [&] { return work_.closed() | is_idle(current_tile()); };
    first_block(current_tile(), false);
    builder_.loop([&] {
      const QueryTile tile = current_tile();
      later_blocks(tile);
      const Totals totals = state_.softmax.totals();
      work_.next();
      builder_.when(is_over(), [&] { last_product(); }, [&] { first_block(current_tile(), true); });
      epilogue_.store(tile, totals);
      builder_.break_if(is_over());
    });
  }

  bool rests() const { return QueryPipeline::rests_warpgroups(context_.tiling); }
  Value own_first_row() const { return team_.warp / ir::warps_per_warpgroup * warpgroup_rows; }
  Value is_idle(const QueryTile& tile) const { return rests() ? own_first_row() >= tile.rows_left() : false; }

  // Frees a tile's stages and takes its turns, in the order in which a warpgroup with rows does, but computes nothing.
  void sit_out(const QueryTile& tile) const {
    builder_.comment("A tile in which this warpgroup has no rows");
    queries_.skip();
    builder_.repeat(pipeline_.tiles.key_blocks(tile).count, [&](const Value& step) {
      keys_.skip();
      turns_.matmuls.skip_turn();
      builder_.when(step > 0, [&] {
        values_.skip();
        turns_.exponentials.skip_turn();
      });
    });
    values_.skip();
  }

  // Returns 1 if this warpgroup can skip the tile's first block, because its queries see none of it and the tile has
  // another. Otherwise returns 0.
  Value skipped_blocks(const QueryTile& tile, const Blocks& blocks) const {
    if (!context_.tiling.uses(Switch::skip_hidden)) return 0;
    const auto query_in = [&](int row) { return tile.first_query + tile.head.query_in(own_first_row() + row); };
    const Position first{query_in(0), blocks.at(0).first_row};
    const Position last{query_in(warpgroup_rows - 1), first.key + (context_.tiling.block_n - 1)};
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
      turns_.skip();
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
      return softmax_.weigh(block, correction, step, steps);
    });
    softmax_.end_tile(steps);
    queries_.advance();
  }

  // Computes one block's S = Q·Kᵀ, and applies the score function and the mask to it.
  ScoreBlock compute_scores(const QueryTile& tile, const Blocks& blocks, const Step& step) const {
    const SharedTile keys = pipeline_.keys.stage(keys_.wait());
    // Warpgroups that can rest disagree on where a run of tiles starts, so they take a turn for every block.
    const bool takes_turn = step.with_product || rests();
    if (takes_turn) turns_.matmuls.wait_for_turn();
    state_.start_scores(query_in_registers() ? tile::LeftOperand(query_) : pipeline_.resident(0, queries_.stage()),
                        keys);
    if (step.with_product) start_product();
    if (takes_turn) turns_.matmuls.pass_turn();

    ScoreBlock block = state_.block(tile, blocks.at(step.index));
    wait_for_matmuls(team_, step.with_product ? 1 : 0);
    block.bias = pipeline_.bias[keys_.stage()];
    if (!block.bias) keys_.release();
    if (!query_in_registers()) queries_.give_back(step.index == blocks.count - 1);
    if (query_in_registers() && step.first) queries_.give_back();
    step.first ? state_.prepare_scores(block) : softmax_.prepare(block);
    if (block.bias) keys_.release();
    return block;
  }

  void start_product() const { state_.start_product(weights_, pipeline_.value_operand(values_.wait())); }

  // Waits for P·V and frees its stage of V.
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
  bool query_in_registers() const { return context_.tiling.uses(Switch::query_in_registers); }

  const QueryPipeline& pipeline_;

  const KernelContext& context_;
  ir::Builder& builder_;
  tile::Team team_;
  ForwardState state_;
  RegisterTile weights_;
  RegisterTile query_;
  RingReader queries_, keys_, values_;
  Turns turns_;
  tile::WorkQueue::Reader work_;
  SoftmaxPolicy softmax_;
  Epilogue epilogue_;
};

}  // namespace

Budget specialised_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return {.shared_bytes = Buffers(variant, tiling, target).layout.budget(),
          .registers = ForwardState::registers(variant, tiling, target, true),
          .register_limit =
              tile::registers_per_consumer(target, tiling.warps, QueryPipeline::producer_warps(variant, tiling),
                                           QueryPipeline::producer_registers(variant, tiling))};
}

void build_specialised_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  ir::Builder& builder =
      program.add_kernel("attnjit_forward", QueryPipeline::producer_warps(variant, tiling) + tiling.warps);
  const Buffers buffers(variant, tiling, program.target());
  KernelContext context{program, builder, variant, tiling};
  context.tiling.cluster = tiling.uses(Switch::multicast) ? 2 : 1;
  builder.set_cluster(context.tiling.cluster);
  if (!buffers.pipeline.options.loaders_await) builder.await_earlier();
  const QueryPipeline pipeline(context, buffers.pipeline);
  std::optional<SharedTile> staging;
  if (buffers.staging.buffer) staging.emplace(builder, *buffers.staging.buffer);
  pipeline.run(
      [&](const tile::Team& team) { ForwardConsumer(pipeline, staging, buffers.staging.carries_output, team).emit(); });
  if (pipeline.tiles.splits) pipeline.tiles.splits->build_combine();
}

}  // namespace attnjit::attention
