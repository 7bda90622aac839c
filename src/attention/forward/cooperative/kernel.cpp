// The cooperative forward kernel, in which every warp both loads and computes. A thread block takes one tile of
// queries, or draws one work item after another if those are planned.
//
// The blocks of K and V form one stream, K0 V0 K1 V1 …, through 2·stages buffers. Before each matmul the thread block
// waits for the oldest load and synchronises. That also frees the previous matmul's buffer for the next load in the
// stream.
//
// With `stagger`, the second half of the warps passes one more barrier before the loop, and the first half one after
// it. A buffer is then free one barrier later. Between two barriers both halves still load the same block, which the
// first half does a matmul later in its own stream.
#include "attention/forward/cooperative/kernel.hpp"

#include "attention/addressing/cache_rows.hpp"
#include "attention/forward/common/forward_state.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/matmul/operand_stream.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

using tile::OperandStream;

// This many warps on a multiprocessor are enough to keep its memory busy.
constexpr int streaming_warps = 8;

struct Buffers {
  Buffers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : queries(layout,
                {{"Q", "converted Q"},
                 {tiling.block_m, variant.key_width},
                 variant.q_dtype,
                 variant.dtype,
                 tiling.uses(Switch::query_in_registers) ? 0 : 1},
                target),
        keys(layout,
             {{"K", "converted K"},
              {tiling.block_n, variant.key_width},
              CacheRows::loaded_type(variant),
              variant.dtype,
              tiling.stages},
             target),
        values(layout,
               {{"V", "converted V"},
                {tiling.block_n, tiling.block_d},
                CacheRows::loaded_type(variant),
                variant.dtype,
                tiling.stages,
                true},
               target, &keys) {
    layout.reserve(round_up(layout.bytes(), ir::swizzle_alignment));
  }

  tile::SharedLayout layout;
  OperandStream::Buffers queries, keys, values;
};

class CooperativeForward {
 public:
  CooperativeForward(const KernelContext& context, const Buffers& buffers)
      : builder_(context.builder),
        tiling_(context.tiling),
        dtype_(context.variant.dtype),
        staggered_(tiling_.uses(Switch::stagger)),
        loads_ahead_(2 * tiling_.stages - (staggered_ ? 2 : 1)),
        team_{&builder_, builder_.warp(), tiling_.warps, tile::MatrixUnit::warp},
        tiles_(context, Grid::one_per_tile),
        state_(tiles_, team_),
        q_(context, TensorId::q),
        queries_(builder_, buffers.queries),
        keys_(builder_, buffers.keys),
        values_(builder_, buffers.values, &keys_) {
    // K's buffer is idle between items, and some targets' tiles leave not a word of shared memory to spare.
    if (tiling_.is_planned() && tiling_.warps > 1) mailbox_ = keys_.buffers().unswizzled_address({0, 0});
  }

  void emit() const {
    if (tiling_.uses(Switch::prefetch_early))
      builder_.peeking([&] { tiles_.for_each_tile([&](const QueryTile& tile) { prefetch_tile(tile); }); });
    tiles_.for_each_tile([&](const QueryTile& tile) { emit_tile(tile); }, mailbox_);
    if (tiles_.splits) tiles_.splits->build_combine();
  }

 private:
  // This runs while the previous kernel may still be writing the lengths and page numbers that locate the tile. They
  // are clamped, so a stale one only wastes a prefetch. At most half of the buffers' worth is prefetched, since more
  // would slow the kernel that is still running.
  void prefetch_tile(const QueryTile& tile) const {
    builder_.comment("Prefetch Q and the first keys");
    const Value first_key = tiles_.key_blocks(tile).at(0).first_row;
    prefetch(team_, {tiling_.block_m, tiles_.context.variant.width(TensorId::q)}, q_[tile.head], tile.first_row());
    prefetch(team_, keys_.buffers().extent(), keys_of(tile).matrix, first_key);
    if (tiling_.stages > 1) prefetch(team_, values_.buffers().extent(), values_of(tile).matrix, first_key);
  }

  CacheRows keys_of(const QueryTile& tile) const { return {tiles_.context, TensorId::k, tile.kv_head()}; }
  CacheRows values_of(const QueryTile& tile) const {
    return {tiles_.context, TensorId::v, tile.kv_head(), tile.first_column};
  }

  tile::LeftOperand hold_queries(const QueryTile& tile) const {
    const Variant& variant = tiles_.context.variant;
    const tile::SharedTile& buffer = queries_.buffers();
    if (!variant.has(TensorId::q_rope)) return hold(team_, buffer, q_[tile.head], tile.first_row());
    const int first = variant.width(TensorId::q);
    start_load(team_, buffer.columns(0, first), q_[tile.head], tile.first_row());
    start_load(team_, buffer.columns(first, variant.width(TensorId::q_rope)),
               StridedTensor(tiles_.context, TensorId::q_rope)[tile.head], tile.first_row());
    return buffer;
  }

  void emit_tile(const QueryTile& tile) const {
    const int stages = tiling_.stages;
    const Blocks blocks = tiles_.key_blocks(tile);
    const CacheRows k = keys_of(tile);
    const CacheRows v = values_of(tile);
    // Loads the block that comes `ahead` places after a step's keys in the stream.
    const auto load = [&](const Value& step, int ahead) {
      const Value own = step + ahead / 2;
      return tile::start_group(builder_, own < blocks.count, [&](tile::HeldChunks* held) {
        const Value first_key = blocks.at(own).first_row;
        const tile::SharedTile to = (ahead % 2 == 0 ? keys_ : values_).buffers().stage(own % stages);
        (ahead % 2 == 0 ? k : v).start_load(team_, to, first_key, held);
      });
    };
    const auto load_next = [&](const Value& step, int ahead) {
      if (!staggered_) return load(step, ahead);
      builder_.when(is_leading(), [&] { load(step, ahead).store(); }, [&] { load(step, ahead + 1).store(); });
      return tile::HeldChunks(builder_, false);
    };

    builder_.comment(fmt::format("Load Q, and fill all buffers of K and V but {}", staggered_ ? "two" : "one"));
    tile::LeftOperand query = hold_queries(tile);
    for (int place = 0; place < loads_ahead_; ++place) load(0, place).store();

    if (queries_.buffers().dtype() != dtype_) {
      wait_for_oldest_load();
      query = queries_.ready(team_, 0);
    }
    state_.begin(tile);
    state_.clear_output();
    state_.softmax.reset();

    builder_.when(staggered_ ? !is_leading() : false, [&] {
      wait_for_oldest_load();
      load(0, loads_ahead_).store();
    });
    state_.repeat(tile, blocks.count, [&](const Value& step, const Correction& correction) {
      builder_.comment("S = Q K^T");
      wait_for_oldest_load();
      const tile::HeldChunks next_values = load_next(step, loads_ahead_);
      state_.start_scores(query, keys_.ready(team_, step % stages));
      next_values.store();

      wait_for_oldest_load();
      const tile::HeldChunks next_keys = load_next(step, loads_ahead_ + 1);
      const ScoreBlock block = state_.block(tile, blocks.at(step));
      state_.prepare_scores(block);
      state_.softmax.follow(correction);
      state_.correct_output(correction);
      state_.weigh(block);

      builder_.comment("O += P V");
      state_.start_product(state_.rounded_weights(), values_.ready(team_, step % stages));
      next_keys.store();
      return std::nullopt;
    });
    builder_.when(is_leading(), [&] { builder_.sync_block(); });
    state_.finish(tile, state_.softmax.totals());
    // The next item's loads must not overwrite what another warp is still reading.
    if (tiling_.is_planned()) builder_.sync_block();
  }

  Value is_leading() const { return staggered_ ? team_.warp < team_.warps / 2 : false; }

  void wait_for_oldest_load() const {
    builder_.wait(ir::Queue::copies, loads_ahead_ - 1);
    builder_.sync_block();
  }

  ir::Builder& builder_;
  Tiling tiling_;
  DType dtype_;
  bool staggered_;
  int loads_ahead_;
  tile::Team team_;
  QueryTiles tiles_;
  ForwardState state_;
  StridedTensor q_;
  OperandStream queries_, keys_, values_;
  Mailbox mailbox_;
};

// Small thread blocks without a second stage rely on their number to hide their loads. The compiler would spend many
// registers on paths that they seldom take, so it is told how many warps should fit a multiprocessor.
int warps_to_make_room_for(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  const int width = std::max(variant.key_width, variant.value_width);
  const bool is_light = size_of(variant.kv_dtype) == 2 && !variant.dropout && !variant.traits.gathers;
  if (target.loads_through_registers() || !is_light || tiling.stages > 1 ||
      tiling.block_m != tile::square * tiling.warps)
    return 0;
  if (tiling.warps == 1 && tiling.block_n <= 32 && width <= 128 && !variant.has_heavy_scores()) return 12;
  return tiling.warps == 4 && tiling.block_n <= 64 && width <= 64 ? 20 : 0;
}

}  // namespace

Budget cooperative_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return {.shared_bytes = Buffers(variant, tiling, target).layout.budget(),
          .registers = ForwardState::registers(variant, tiling, target, false),
          .register_limit = tile::registers_per_thread(target, tiling.warps)};
}

void build_cooperative_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  const Buffers buffers(variant, tiling, program.target());
  const int least_resident = std::max(warps_to_make_room_for(variant, tiling, program.target()) / tiling.warps, 1);
  KernelContext context{program, program.add_kernel("attnjit_forward", tiling.warps, least_resident), variant, tiling};
  // The hardware keeps a kibibyte of shared memory for each block.
  const int blocks_that_fit = program.target().shared_bytes / (buffers.layout.budget() + kibibyte);
  context.tiling.resident_blocks = std::max(std::min(blocks_that_fit, streaming_warps / tiling.warps), 1);
  context.builder.await_earlier();
  CooperativeForward(context, buffers).emit();
}

}  // namespace attnjit::attention
