// The specialised kernel for dK and dV, for Hopper. Its thread blocks are persistent. Producer warps pick the tiles,
// load each one's K and V, and stream Q and dO past it.
//
// In the fused pass, each step's dQ is computed during the next step, by when the other warpgroups have written their
// parts of dS.
#include <optional>

#include "attention/backward/common/key_state.hpp"
#include "attention/backward/specialised/kernels.hpp"
#include "attention/backward/specialised/ordered_sums.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/matmul/matmul.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/work_queue.hpp"

namespace attnjit::attention {
namespace {

using tile::Ring;
using tile::RingReader;
using tile::RingWriter;
using tile::SharedTile;

constexpr int key_loader_warps = 2;

// The budget allows this much for the barriers and the queue of work, which is more than they ever take.
constexpr int signalling_bytes = 512;

Grid grid_of(const Tiling& tiling) { return tiling.uses(Switch::dynamic_order) ? Grid::drawing : Grid::persistent; }

struct KeysMemory {
  KeysMemory(const Variant& variant, const Tiling& tiling, const KeyBuffers::Options& options)
      : buffers(layout, variant, tiling, options),
        owned_ring(layout, "K and V barriers", options.owned_stages),
        streamed_ring(layout, "Q and dO barriers", tiling.stages),
        gradient_ring(layout, "dS barriers", options.gradient_stages),
        weight_ring(layout, "P barriers", options.weight_stages),
        work(layout, KeyTiles::word_count(variant, grid_of(tiling)), 2),
        hunger(layout, "hunger barriers", is_dynamic(variant, Side::keys, grid_of(tiling)) ? 1 : 0) {
    if (tiling.uses(Switch::ordered_sums)) sums.emplace(layout);
    layout.reserve(owned_ring.slot.offset + signalling_bytes);
  }

  tile::SharedLayout layout;
  KeyBuffers::Declaration buffers;
  Ring::Barriers owned_ring, streamed_ring, gradient_ring, weight_ring;
  tile::WorkQueue::Buffer work;
  Ring::Barriers hunger;
  std::optional<OrderedSums::Buffers> sums;
};

KeysMemory memory_for(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  KeyBuffers::Options options = KeyBuffers::Options::least_for(tiling);
  options.owned_stages = tiling.uses(Switch::overlap_tiles) ? 2 : 1;
  options.may_stage_bias = true;
  if (tiling.uses(Switch::split) && tiling.uses(Switch::paired_warps))
    options.held_columns = held_columns(variant, tiling.block_m);
  if (!tiling.uses(Switch::split))
    options.key_column_groups = query_gradient_groups(variant, tiling, tile::MatrixUnit::warpgroup);
  // Where there is room, one more stage lets the warpgroups drift further apart, so that one computes while another
  // waits.
  for (int* stages : {&options.gradient_stages, &options.weight_stages}) {
    if (*stages == 0) continue;
    ++*stages;
    if (KeysMemory(variant, tiling, options).layout.budget() > target.shared_bytes) --*stages;
  }
  return {variant, tiling, options};
}

// What the producers and the consumers share.
struct Pipeline {
  Pipeline(const KernelContext& context, const BackwardPass& pass, const KeysMemory& memory)
      : tiles(context, pass, grid_of(context.tiling)),
        buffers(context, memory.buffers),
        held_columns(memory.buffers.options.held_columns),
        owned_ring(context.builder, memory.owned_ring, 1, context.tiling.warps),
        streamed_ring(context.builder, memory.streamed_ring, 1, context.tiling.warps),
        gradient_ring(context.builder, memory.gradient_ring, key_team_warps(context.tiling), context.tiling.warps),
        weight_ring(context.builder, memory.weight_ring, key_team_warps(context.tiling),
                    key_team_warps(context.tiling)),
        work(context.builder, memory.work, key_loader_warps + context.tiling.warps),
        hunger(context.builder, memory.hunger, 1, 1) {
    if (memory.sums) sums.emplace(tiles, *memory.sums);
  }

  KeyTiles tiles;
  KeyBuffers buffers;
  int held_columns;
  Ring owned_ring, streamed_ring, gradient_ring, weight_ring;
  tile::WorkQueue work;
  /// If tiles are drawn, the warp that loads Q signals through this ring when it is done with one. A tile that is drawn
  /// sooner is one that an idle thread block can't take, and that others may have to wait for.
  Ring hunger;
  std::optional<OrderedSums> sums;
};

void pick_tiles(const Pipeline& pipeline) {
  pipeline.tiles.context.builder.comment("Producer: pick the tiles");
  const tile::WorkQueue::Writer queue(pipeline.work);
  const RingReader hunger(pipeline.hunger);
  pipeline.tiles.for_each_tile([&](const KeyTile& tile) {
    queue.push(pipeline.tiles.to_words(tile));
    if (pipeline.hunger.stages > 0) hunger.skip();
  });
  queue.close();
}

void load_keys(const Pipeline& pipeline) {
  const KernelContext& context = pipeline.tiles.context;
  ir::Builder& builder = context.builder;
  builder.comment("Producer: load K and V");
  const SharedTile shape = pipeline.buffers.owned(0, 0);
  const std::array<MappedTensor, 2> tensors{
      {{context, TensorId::k, load_box(shape)}, {context, TensorId::v, load_box(shape)}}};
  const RingWriter writer(pipeline.owned_ring);
  std::optional<OrderedSums::Usher> usher;
  if (pipeline.sums) usher.emplace(*pipeline.sums);
  tile::WorkQueue::Reader(pipeline.work).for_each([&](const tile::WorkQueue::Message& message) {
    const KeyTile tile = pipeline.tiles.from_words(message);
    builder.when(QueryWalk(pipeline.tiles, tile).steps() > 0, [&] {
      builder.in_lanes(context.tiling.uses(Switch::overlap_tiles) ? Value(false) : builder.elect(), [&] {
        for (const MappedTensor& tensor : tensors)
          prefetch(builder, shape.extent(), tensor[tile.kv_head].from_column(pipeline.held_columns), tile.first_key);
      });
      writer.fill(2 * shape.bytes(), [&](const Value& stage, const ir::SharedAddress& full) {
        for (const int product : {0, 1})
          start_load(builder, pipeline.buffers.owned(stage, product),
                     tensors[product][tile.kv_head].from_column(pipeline.held_columns), tile.first_key, full);
      });
    });
    if (usher) usher->announce(tile);
  });
  if (usher) usher->close();
}

void load_queries(const Pipeline& pipeline) {
  const KernelContext& context = pipeline.tiles.context;
  ir::Builder& builder = context.builder;
  builder.comment("Producer: load Q, dO and their statistics");
  const SharedTile shape = pipeline.buffers.streamed(0, 0);
  const std::array<MappedTensor, 2> tensors{
      {{context, TensorId::q, load_box(shape)}, {context, TensorId::dout, load_box(shape)}}};
  const int statistics_bytes = QueryBlocks::statistics_bytes(context.tiling.block_m);
  const RingWriter writer(pipeline.streamed_ring);
  const RingWriter hunger(pipeline.hunger);
  tile::WorkQueue::Reader(pipeline.work).for_each([&](const tile::WorkQueue::Message& message) {
    const KeyTile tile = pipeline.tiles.from_words(message);
    const QueryWalk walk(pipeline.tiles, tile);
    builder.repeat(walk.steps(), [&](const Value&) {
      const Head head = walk.head();
      const Block block = walk.block();
      const QueryBlocks& blocks = pipeline.tiles.query_blocks;
      writer.fill(2 * shape.bytes() + statistics_bytes + pipeline.buffers.bias.bytes(),
                  [&](const Value& stage, const ir::SharedAddress& full) {
                    for (const int product : {0, 1}) {
                      start_load(builder, pipeline.buffers.streamed(stage, product), tensors[product][head],
                                 block.first_row, full);
                    }
                    builder.bulk_load(pipeline.buffers.statistics(stage),
                                      blocks.statistics(blocks.id(head, block.index)), statistics_bytes, full);
                    pipeline.buffers.bias.start_load(stage, head, {block.first_row, tile.first_key}, full);
                  });
      walk.advance();
    });
    if (pipeline.hunger.stages > 0) hunger.write([](const Value&) {});
  });
}

class KeyConsumer {
 public:
  KeyConsumer(const Pipeline& pipeline, const tile::Team& team)
      : pipeline_(pipeline),
        builder_(*team.builder),
        team_(team),
        fused_(!pipeline.tiles.context.tiling.uses(Switch::split)),
        state_(pipeline.tiles, pipeline.buffers, team, handover(pipeline.weight_ring)),
        owned_(pipeline.owned_ring),
        streamed_(pipeline.streamed_ring),
        gradient_reader_(pipeline.gradient_ring),
        gradient_writer_(pipeline.gradient_ring),
        previous_block_(builder_, Value(0)) {
    if (pipeline.sums) adder_.emplace(*pipeline.sums);
  }

  void emit() const {
    tile::WorkQueue::Reader(pipeline_.work).for_each([&](const tile::WorkQueue::Message& message) {
      builder_.comment("A new tile of keys");
      const KeyTile tile = pipeline_.tiles.from_words(message);
      const QueryWalk walk(pipeline_.tiles, tile);
      state_.reset();
      builder_.when(walk.steps() > 0, [&] { walk_all(tile, walk); });
      state_.store(tile);
    });
  }

 private:
  static Handover handover(const Ring& ring) {
    return {.send = [writer = RingWriter(ring)](const Handover::UseStage& write) { writer.write(write); },
            .receive =
                [reader = RingReader(ring), builder = ring.builder](const Handover::UseStage& read) {
                  read(reader.wait());
                  builder->sync_warp();
                  reader.release();
                }};
  }

  void walk_all(const KeyTile& tile, const QueryWalk& walk) const {
    const std::optional<tile::RegisterTile> held = state_.hold(tile, pipeline_.held_columns);
    owned_.wait();
    if (!fused_) {
      builder_.repeat(walk.steps(), [&](const Value&) { step(tile, walk, false, held); });
      return owned_.release();
    }
    step(tile, walk, false);
    builder_.repeat(walk.steps() - 1, [&](const Value&) { step(tile, walk, true); });
    finish_query_gradient(tile, start_query_gradient(), true);
    owned_.advance();
  }

  void step(const KeyTile& tile, const QueryWalk& walk, bool with_query_gradient,
            const std::optional<tile::RegisterTile>& held = {}) const {
    const KeyStep current{tile, walk.head(), walk.block(), owned_.stage(), streamed_.wait(), {}, held};
    state_.compute_score_gradients(current);
    builder_.when(Value(fused_) & state_.holds_score_gradients(), [&] {
      gradient_writer_.write([&](const Value& stage) {
        state_.publish(stage);
        builder_.proxy_fence();
      });
    });
    // The matmul for the last step's dQ can't start earlier. dS has only now been packed to 16 bits, which makes room
    // for dQ in the registers.
    const std::optional<tile::RegisterTile> query_gradient =
        with_query_gradient ? std::optional(start_query_gradient()) : std::nullopt;
    state_.accumulate(current);
    if (query_gradient) finish_query_gradient(tile, *query_gradient, false);
    wait_for_matmuls(team_);
    streamed_.release();
    previous_block_.set(pipeline_.tiles.query_blocks.id(current.head, current.queries.index));
    walk.advance();
  }

  tile::RegisterTile start_query_gradient() const {
    return state_.start_query_gradient(owned_.stage(), gradient_reader_.wait());
  }

  // Except at the end of a tile, the matmuls of `accumulate` are still running behind that for dQ.
  void finish_query_gradient(const KeyTile& tile, const tile::RegisterTile& gradient, bool ends_tile) const {
    const auto finish = [&] {
      wait_for_matmuls(team_, ends_tile ? 0 : state_.accumulating_matmuls());
      if (ends_tile) owned_.give_back();
      gradient_reader_.release();
    };
    if (adder_) return adder_->add(tile.kv_head.sequence, gradient, finish);
    finish();
    add_registers_atomically(pipeline_.tiles.query_blocks.sums(previous_block_), gradient);
  }

  const Pipeline& pipeline_;
  ir::Builder& builder_;
  tile::Team team_;
  bool fused_;
  KeyState state_;
  RingReader owned_, streamed_, gradient_reader_;
  RingWriter gradient_writer_;
  Variable previous_block_;
  std::optional<OrderedSums::Adder> adder_;
};

}  // namespace

int specialised_keys_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return memory_for(variant, tiling, target).layout.budget();
}

void build_specialised_keys(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("keys", tile::producer_warps + pass.tiling.warps);
  const Pipeline pipeline(context, pass, memory_for(pass.variant, pass.tiling, pass.program.target()));
  context.builder.sync_block();
  std::vector<tile::Role> producers{[&] { pick_tiles(pipeline); }, [&] { load_keys(pipeline); },
                                    [&] { load_queries(pipeline); }};
  if (pipeline.sums) producers.emplace_back([&sums = *pipeline.sums] { sums.signal_all(); });
  tile::specialise(context.builder, producers, [&](const tile::Team& team) { KeyConsumer(pipeline, team).emit(); });
}

}  // namespace attnjit::attention
