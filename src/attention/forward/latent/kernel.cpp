// The latent forward kernel, for Hopper. Its thread blocks are persistent, and each warpgroup has a role of its own.
//
// The producers pick the tiles and load the keys. The scorer holds Q, and computes each block's scores and weights. The
// two summers each hold half of O, and multiply the weights by their half of the same keys. The first summer starts on
// a block at once, which frees its buffer early. The second starts only when the scorer has issued the next block's
// Q·Kᵀ, so that its product keeps the matrix units busy during that block's softmax.
#include "attention/forward/latent/kernel.hpp"

#include "attention/forward/common/forward_state.hpp"
#include "attention/forward/latent/handover.hpp"
#include "attention/forward/latent/widening.hpp"
#include "attention/queries/picker.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {
namespace latent {
namespace {

using ir::warps_per_warpgroup;
using tile::SharedTile;

constexpr int planned_tiles_ahead = 2;
// While the planner runs, the memory can bring about this many blocks of keys for each tile.
constexpr int blocks_to_prefetch = 2;

// The one warp that gathers an 8-bit cache needs more registers than the computing warps leave, so the scorer lends
// some.
int lent_registers(const Variant& variant) { return widens(variant) ? 16 : 0; }

ForwardState::Part own_part() { return {.extent = {rows_in_block, half_width}, .bulk_columns = 32}; }

// In this order, all the barriers fit into one gap between tiles. With an 8-bit cache there is no room for a second.
struct Buffers {
  Buffers(const Variant& variant, const Tiling& tiling)
      : first_queries(layout, "first half of Q", {rows_in_block, half_width}, variant.dtype,
                      tiling.uses(Switch::query_in_registers) ? 0 : 1),
        second_queries(layout, "second half of Q", {rows_in_block, half_width}, variant.dtype),
        widening(widens(variant) ? std::make_optional<Widening::Buffers>(layout, variant) : std::nullopt),
        keys(layout, variant, tiling),
        work(layout, QueryTiles::word_count(variant, tiling),
             tiling.is_planned() ? planned_tiles_ahead : tiles_ahead(variant, Side::queries, Grid::persistent)),
        hunger(layout, "hunger barriers", tiling.is_planned() ? 1 : 0),
        handover(layout, variant) {}

  tile::SharedLayout layout;
  SharedTile::Buffer first_queries, second_queries;
  std::optional<Widening::Buffers> widening;
  KeyStream::Buffers keys;
  tile::WorkQueue::Buffer work;
  tile::Ring::Barriers hunger;
  Handover::Buffers handover;
};

struct Memory {
  Memory(const KernelContext& context, const Buffers& buffers)
      : queries{{{context.builder, buffers.first_queries}, {context.builder, buffers.second_queries}}},
        widening(buffers.widening ? std::make_optional<Widening>(context.builder, *buffers.widening) : std::nullopt),
        keys(context, buffers.keys),
        work(context.builder, buffers.work,
             keys.loading_warps() + (widening ? widening_warps : 0) + (keys.is_inspected() ? 1 : 0) + computing_warps),
        hunger(context.builder, buffers.hunger, 1, 1),
        handover(context, buffers.handover) {}

  /// A half of Q that has no stages is held in registers.
  std::array<SharedTile, halves> queries;
  std::optional<Widening> widening;
  KeyStream keys;
  tile::WorkQueue work;
  /// If the work is planned, the loader tells the picker through this ring when to draw the next tile.
  tile::Ring hunger;
  Handover handover;
};

// Calls `body` with this thread block's rows of each tile, and with the blocks of keys that the whole tile visits.
void for_own_rows(const QueryTiles& tiles, const tile::WorkQueue& work,
                  const std::function<void(const QueryTile&, const Blocks&)>& body) {
  tile::WorkQueue::Reader(work).for_each([&](const tile::WorkQueue::Message& message) {
    const QueryTile tile = tiles.from_words(message);
    body(tile, tiles.key_blocks(tile));
  });
}

class Scorer {
 public:
  Scorer(const QueryTiles& tiles, const Memory& memory, const tile::Team& team)
      : tiles_(tiles),
        memory_(memory),
        builder_(*team.builder),
        team_(team),
        state_(tiles, team, own_part(), std::nullopt),
        keys_(memory.keys),
        handover_(memory.handover, team),
        barrier_(builder_.reserve_barriers(1)) {}

  void emit() const {
    for_own_rows(tiles_, memory_.work, [&](const QueryTile& tile, const Blocks& blocks) {
      const Queries queries = load_queries(tile);
      state_.begin(tile);
      state_.softmax.reset();
      builder_.repeat(blocks.count, [&](const Value& step) {
        Block keys = blocks.at(step);
        start_scores(queries);
        if (memory_.keys.is_inspected()) keys.partial = keys_.is_partial();
        builder_.when(step > 0, [&] { handover_.finish(); });
        weigh(state_.block(tile, keys));
      });
      handover_.finish();
      handover_.wait_for_room();
      handover_.write_totals(state_);
      handover_.finish();
    });
  }

 private:
  /// The parts of Q that go with each half of the keys, and with their tail.
  struct Queries {
    tile::LeftOperand first, second;
    std::optional<tile::LeftOperand> tail;
  };

  Queries load_queries(const QueryTile& tile) const {
    builder_.comment("Scorer: load Q");
    const KernelContext& context = tiles_.context;
    const tile::GlobalMatrix q = StridedTensor(context, TensorId::q)[tile.head];
    builder_.barrier_sync(barrier_, team_.warps);
    const tile::LeftOperand second = hold(team_, memory_.queries[1], q.from_column(half_width), tile.first_row());
    const tile::LeftOperand first = hold(team_, memory_.queries[0], q, tile.first_row());
    builder_.commit(ir::Queue::copies);
    const std::optional<tile::LeftOperand> tail = load_tail(tile, q);
    builder_.wait(ir::Queue::copies, 0);
    builder_.proxy_fence();
    builder_.barrier_sync(barrier_, team_.warps);
    return {first, second, tail};
  }

  std::optional<tile::LeftOperand> load_tail(const QueryTile& tile, const tile::GlobalMatrix& q) const {
    const KernelContext& context = tiles_.context;
    if (!has_tails(context.variant)) return std::nullopt;
    const bool is_apart = context.variant.has(TensorId::q_rope);
    tile::RegisterTile tail(team_, operand_layout(team_, {rows_in_block, tail_width}, q.dtype), q.dtype);
    load(tail, is_apart ? StridedTensor(context, TensorId::q_rope)[tile.head] : q.from_column(value_width),
         tile.first_row());
    return tail;
  }

  void start_scores(const Queries& queries) const {
    builder_.comment("Scorer: S = Q K^T");
    matmul(state_.scores, queries.first, keys_.next_half().transposed());
    matmul_add(state_.scores, queries.second, keys_.next_half().transposed());
    if (queries.tail) matmul_add(state_.scores, *queries.tail, keys_.tail().transposed());
  }

  void weigh(const ScoreBlock& block) const {
    handover_.wait_for_room();
    wait_for_matmuls(team_);
    keys_.release_tail();
    state_.prepare_scores(block);
    const Correction correction = state_.softmax.no_correction();
    state_.softmax.follow(correction);

    state_.weigh(block);
    handover_.write_block(state_, correction);
  }

  const QueryTiles& tiles_;
  const Memory& memory_;
  ir::Builder& builder_;
  tile::Team team_;
  ForwardState state_;
  KeyStream::Keys keys_;
  Handover::Writer handover_;
  /// The scorer's warps meet at this barrier before and after they load Q into shared memory.
  int barrier_;
};

void emit_summer(const QueryTiles& tiles, const Memory& memory, const tile::Team& team, const Value& half) {
  const ForwardState state(tiles, team, own_part(), std::nullopt);
  const KeyStream::Values values(memory.keys, half);
  const Handover::Reader handover(memory.handover, team, half);
  for_own_rows(tiles, memory.work, [&](QueryTile tile, const Blocks& blocks) {
    tile.first_column = half * half_width;
    state.clear_output();
    state.repeat(tile, blocks.count, [&](const Value&, const Correction& correction) {
      team.builder->comment("Summer: O += P V");
      handover.read_correction(correction);
      state.correct_output(correction);
      const SharedTile v = values.current();
      for (int piece = 0; piece < Handover::pieces; ++piece)
        matmul_add(state.output, handover.weights(piece),
                   v.rows(piece * Handover::keys_in_piece, Handover::keys_in_piece));
      handover.read_sums(state);
      wait_for_matmuls(team);
      values.release();
      handover.release();
      return std::nullopt;
    });
    const std::vector<OnlineSoftmax::Total> totals = handover.read_totals();
    handover.release();
    state.finish(tile, totals);
  });
}

void load_keys(const QueryTiles& tiles, const Memory& memory, int warp) {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: load the keys");
  const KeyStream::Load load =
      memory.widening ? memory.widening->gatherer(memory.keys) : KeyStream::Loader(memory.keys, warp);
  std::optional<tile::RingWriter> hunger;
  if (memory.hunger.stages > 0 && warp == 0) hunger.emplace(memory.hunger);
  for_own_rows(tiles, memory.work, [&](const QueryTile& tile, const Blocks& blocks) {
    // Lists are short, so the wait for each tile's Q counts. The loaders reach a tile early enough to fetch it.
    if (const Variant& variant = tiles.context.variant; tile.head.list && variant.is_aligned(TensorId::q)) {
      prefetch({&builder, warp, memory.keys.loading_warps()}, {rows_in_block, variant.columns(TensorId::q)},
               StridedTensor(tiles.context, TensorId::q)[tile.head], tile.first_row());
    }
    builder.repeat(blocks.count, [&](const Value& step) {
      const Value is_hungry = (step == max(blocks.count - blocks_before_drawing, 0)) & (builder.rank() == 0);
      if (hunger) builder.when(is_hungry, [&] { hunger->write([](const Value&) {}); });
      load(tile.kv_head(), blocks, step);
    });
  });
}

void inspect_keys(const QueryTiles& tiles, const Memory& memory) {
  ir::Builder& builder = tiles.context.builder;
  builder.comment("Producer: find out which blocks need masking");
  const KeyStream::Inspector inspector(memory.keys);
  const tile::RegisterTile like = tile::accumulator({&builder, 0, 1}, {tile::square, keys_in_block});
  for_own_rows(tiles, memory.work, [&](const QueryTile& tile, const Blocks& blocks) {
    builder.repeat(blocks.count, [&](const Value& step) {
      const ScoreBlock block{like, tile.head, {tile.first_query, blocks.at(step).first_row}};
      inspector.pass_on(tiles.features.visibility.may_hide(block));
    });
  });
}

void widen_keys(const QueryTiles& tiles, const Memory& memory, const Widening& widening, const tile::Team& team) {
  team.builder->comment("Producer: widen the keys");
  const ir::Body widen = widening.widener(memory.keys, team);
  for_own_rows(tiles, memory.work, [&](const QueryTile&, const Blocks& blocks) {
    team.builder->repeat(blocks.count, [&](const Value&) { widen(); });
  });
}

// Keeps the memory busy while the planner runs. No thread block knows its tile yet, so together they prefetch the last
// keys of all sequences, with which the walks start. Lengths and page numbers are clamped, so a stale one does no harm.
void prefetch_last_keys(const KernelContext& context) {
  ir::Builder& builder = context.builder;
  builder.comment("Prefetch the last keys");
  const int keys = blocks_to_prefetch * keys_in_block / builder.cluster();
  const Sequences sequences(context);
  const Sizes& sizes = sequences.sizes;
  const Value block = builder.block_index() * builder.cluster() + builder.rank();
  const Value stream = block / max(sizes.batch, 1);
  const Head kv_head{sequences.in_batch(block % max(sizes.batch, 1)), stream % sizes.kv_heads};
  const Value first_key = kv_head.sequence.keys.count - (stream / sizes.kv_heads + 1) * keys;
  prefetch({&builder, builder.warp(), builder.warps()}, {keys, context.variant.width(TensorId::k)},
           StridedTensor(context, TensorId::k)[kv_head], first_key);
}

}  // namespace
}  // namespace latent

Budget latent_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  // A summer needs the most registers, for its half of O and for its addresses and counters.
  return {.shared_bytes = latent::Buffers(variant, tiling).layout.budget(),
          .registers = latent::half_width / 2 + 24,
          .register_limit = tile::registers_per_consumer(target, tiling.warps)};
}

void build_latent_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  using namespace latent;
  ir::Builder& builder = program.add_kernel("attnjit_forward", tile::producer_warps + tiling.warps);
  KernelContext context{program, builder, variant, tiling};
  context.tiling.cluster = tiling.block_m / rows_in_block;
  context.tiling.block_m = rows_in_block;
  // Each summer folds its own half into the running result, whenever it gets there.
  if (has_segments(variant, tiling)) context.tiling.column_teams = halves;
  builder.set_cluster(context.tiling.cluster);
  if (tiling.uses(Switch::prefetch_early)) builder.peeking([&] { prefetch_last_keys(context); });
  const Memory memory(context, Buffers(variant, tiling));
  builder.sync_cluster();
  builder.await_earlier();

  const QueryTiles tiles(context, Grid::persistent);
  const auto score = [&](const tile::Team& team) { Scorer(tiles, memory, team).emit(); };
  const auto sum = [&](const tile::Team& both) {
    const tile::Team team{&builder, both.warp % warps_per_warpgroup, warps_per_warpgroup, both.unit};
    emit_summer(tiles, memory, team, both.warp / warps_per_warpgroup);
  };
  std::vector<tile::Role> producers{[&] { pick_tiles(tiles, memory.work, memory.hunger); }};
  for (int warp = 0; warp < memory.keys.loading_warps(); ++warp)
    producers.emplace_back([&, warp] { load_keys(tiles, memory, warp); });
  if (memory.keys.is_inspected()) producers.emplace_back([&] { inspect_keys(tiles, memory); });
  if (memory.widening) {
    producers.emplace_back(widening_warps,
                           [&](const tile::Team& team) { widen_keys(tiles, memory, *memory.widening, team); });
  }
  const int registers = tile::registers_per_consumer(builder.target(), computing_warps);
  tile::specialise(builder, producers,
                   {{warps_per_warpgroup, registers - lent_registers(variant), score},
                    {halves * warps_per_warpgroup, registers, sum}});
  if (builder.cluster() > 1) builder.sync_cluster();
  if (tiles.splits) tiles.splits->build_combine();
}

}  // namespace attnjit::attention
