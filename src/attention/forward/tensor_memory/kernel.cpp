// The tensor-memory forward kernel, for Blackwell. Its thread blocks are persistent. Each warpgroup that computes has a
// strip of 128 rows of the tile, with its own S and O in tensor memory, and writes P over its S. The multiplier serves
// the strips in turn, with P·V and then the next Q·Kᵀ, so that one strip's softmax runs during the other's matmuls.
//
// With `paired-blocks`, two thread blocks run this same code on neighbouring tiles. The second one's multiplier starts
// nothing. It waits for its own operands, and reports them to the first.
#include "attention/forward/tensor_memory/kernel.hpp"

#include "attention/forward/common/forward_state.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/matmul/tensor_memory.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::Relay;
using tile::RingReader;
using tile::SharedTile;
using tile::TensorTile;

int strips_of(const Tiling& tiling) { return tiling.block_m / ir::tensor_rows; }

Tiling with_cluster(Tiling tiling) {
  tiling.cluster = tiling.uses(Switch::paired_blocks) ? 2 : 1;
  return tiling;
}

struct ForwardBuffers {
  ForwardBuffers(const Variant& variant, const Tiling& tiling)
      : pipeline(layout, variant, tiling,
                 {.grid = tiling.uses(Switch::dynamic_order) ? Grid::drawing : Grid::persistent, .prefetches = false}),
        relays(layout, "S barriers", strips_of(tiling)),
        address(tile::TensorMemory::declare(layout)) {
    if (tiling.cluster > 1) meetings.emplace(layout, "pair barriers", strips_of(tiling));
  }

  tile::SharedLayout layout;
  QueryPipeline::Buffers pipeline;
  tile::Ring::Barriers relays;
  tile::SharedSlot address;
  std::optional<tile::Ring::Barriers> meetings;
};

// One strip's place in tensor memory. Its relay carries all of it: when the warpgroup gets S, the P·V before is over
// too.
struct Strip {
  Strip(const KernelContext& context, const TensorTile& memory, const Value& index)
      : scores(memory.columns(index * (context.tiling.block_n + context.tiling.block_d), context.tiling.block_n)),
        weights(scores.as(context.variant.dtype)),
        output(scores.columns(context.tiling.block_n, context.widths().value_slice)) {}

  TensorTile scores, weights, output;
};

class ForwardMultiplier {
 public:
  ForwardMultiplier(const QueryPipeline& pipeline, const TensorTile& memory, const Relay& relays,
                    const std::optional<tile::Ring>& meetings)
      : pipeline_(pipeline),
        context_(pipeline.tiles.context),
        queries_(pipeline.resident_ring),
        keys_(pipeline.key_ring),
        values_(pipeline.value_ring) {
    for (int index = 0; index < strips_of(context_.tiling); ++index) {
      strips_.emplace_back(context_, memory, index);
      relays_.emplace_back(relays[index]);
      if (meetings) meetings_.emplace_back(meetings->only(index));
    }
  }

  void emit() const {
    ir::Builder& builder = context_.builder;
    tile::WorkQueue::Reader(pipeline_.work).for_each([&](const tile::WorkQueue::Message& message) {
      const Value blocks = pipeline_.tiles.key_blocks(pipeline_.tiles.from_words(message)).count;
      builder.comment("Multiplier: the first Q K^T");
      queries_.wait();
      serve_strips({.scores = true});
      builder.repeat(blocks - 1, [&](const Value& step) {
        builder.comment("Multiplier: P V, and the next Q K^T");
        serve_strips({.scores = true, .output = true, .accumulate = step > 0});
      });
      queries_.release_after_products();
      builder.comment("Multiplier: the last P V");
      serve_strips({.output = true, .accumulate = blocks > 1});
    });
  }

 private:
  struct Products {
    bool scores = false;
    bool output = false;
    Value accumulate = false;
  };

  void serve_strips(const Products& products) const {
    const int depth = context_.widths().keys;
    if (products.output) values_.wait();
    for (std::size_t index = 0; index < strips_.size(); ++index) {
      const Strip& strip = strips_[index];
      relays_[index].take();
      if (!meetings_.empty()) {
        if (products.scores && index == 0) keys_.wait();
        meetings_[index].attend();
      }
      if (products.output) {
        const int columns = strip.output.width / context_.tiling.cluster;
        const SharedTile values = pipeline_.values.stage(values_.stage()).columns(0, columns);
        start_product(strip.output, strip.weights, values, products.accumulate);
        if (index + 1 == strips_.size()) values_.release_after_products();
      }
      if (products.scores) {
        const SharedTile keys = pipeline_.keys.stage(index == 0 && meetings_.empty() ? keys_.wait() : keys_.stage());
        const SharedTile queries =
            pipeline_.resident(0, queries_.stage()).rows(static_cast<int>(index) * ir::tensor_rows, ir::tensor_rows);
        start_product(strip.scores, queries.columns(0, depth), keys.columns(0, depth).transposed());
      }
      relays_[index].send();
    }
    if (products.scores) keys_.release_after_products();
  }

  const QueryPipeline& pipeline_;
  const KernelContext& context_;
  RingReader queries_, keys_, values_;
  std::vector<Strip> strips_;
  std::vector<Relay::MultiplierEnd> relays_;
  std::vector<tile::Meeting> meetings_;
};

class StripSoftmax {
 public:
  StripSoftmax(const QueryPipeline& pipeline, const TensorTile& memory, const Relay& relays, const tile::Team& all)
      : pipeline_(pipeline),
        context_(pipeline.tiles.context),
        index_(all.warps == ir::warps_per_warpgroup ? 0 : all.warp / ir::warps_per_warpgroup),
        strip_(context_, memory, index_),
        relay_(relays[index_]),
        state_(
            pipeline.tiles,
            {all.builder, all.warp % ir::warps_per_warpgroup, ir::warps_per_warpgroup, tile::MatrixUnit::tensor_memory},
            {.extent = {ir::tensor_rows, strip_.output.width},
             .bulk_columns = tile::square,
             .borrow_output = std::bind_front(borrow, strip_.output)},
            std::nullopt) {
    state_.softmax.branch_for_rare_cases();
    if (context_.tiling.uses(Switch::polynomial_exp)) state_.softmax.use_polynomials();
  }

  void emit() const {
    tile::WorkQueue::Reader(pipeline_.work).for_each([&](const tile::WorkQueue::Message& message) {
      context_.builder.comment("A new tile");
      const QueryTile tile = pipeline_.tiles.from_words(message).without_rows(index_ * ir::tensor_rows);
      const Blocks blocks = pipeline_.tiles.key_blocks(tile);
      state_.begin(tile);
      state_.softmax.reset();
      state_.clear_output();
      relay_.take();
      state_.repeat(tile, blocks.count, [&](const Value& step, const Correction& correction) {
        weigh(state_.block(tile, blocks.at(step)), correction, step > 0);
        relay_.send();
        relay_.take();
        return std::nullopt;
      });
      load(state_.output, strip_.output);
      relay_.send();
      state_.finish(tile, state_.softmax.totals());
    });
  }

 private:
  static void borrow(const TensorTile& place, const tile::RegisterTile& output, const ir::Body& change) {
    load(output, place);
    change();
    store(place, output);
  }

  // Replaces S by P. The output is rescaled last, when the scores have left the registers.
  void weigh(const ScoreBlock& block, const Correction& correction, const Value& has_output) const {
    context_.builder.comment("The main loop: a block of keys");
    load(state_.scores, strip_.scores);
    state_.prepare_scores(block);
    state_.softmax.follow(correction);
    state_.weigh(block);
    store(strip_.weights, convert(state_.scores, context_.variant.dtype));
    context_.builder.when(has_output, [&] { state_.correct_output(correction); });
  }

  const QueryPipeline& pipeline_;
  const KernelContext& context_;
  Value index_;
  Strip strip_;
  Relay::ComputingEnd relay_;
  ForwardState state_;
};

}  // namespace

int tensor_memory_forward_columns(const Tiling& tiling) {
  return strips_of(tiling) * (tiling.block_n + tiling.block_d);
}

Budget tensor_memory_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  constexpr int addresses_and_counters = 40;
  return {.shared_bytes = ForwardBuffers(variant, with_cluster(tiling)).layout.budget(),
          .registers = std::max(tiling.block_n, tiling.block_d) + addresses_and_counters,
          .register_limit =
              tile::registers_per_consumer(target, tiling.warps, QueryPipeline::producer_warps(variant, tiling),
                                           QueryPipeline::producer_registers(variant, tiling))};
}

void build_tensor_memory_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  const Tiling clustered = with_cluster(tiling);
  ir::Builder& builder =
      program.add_kernel("attnjit_forward", QueryPipeline::producer_warps(variant, clustered) + clustered.warps);
  builder.set_cluster(clustered.cluster);
  builder.pair_floats();
  builder.await_earlier();
  const ForwardBuffers buffers(variant, clustered);
  const QueryPipeline pipeline({program, builder, variant, clustered}, buffers.pipeline);
  const Relay relays(builder, buffers.relays, ir::warps_per_warpgroup);
  const tile::TensorMemory memory(builder, buffers.address, tensor_memory_forward_columns(clustered));
  std::optional<tile::Ring> meetings;
  if (buffers.meetings) meetings.emplace(builder, *buffers.meetings, 1, 1);
  pipeline.run([&](const tile::Team& team) { StripSoftmax(pipeline, memory.all(), relays, team).emit(); },
               [&] { ForwardMultiplier(pipeline, memory.all(), relays, meetings).emit(); });
  memory.free();
  if (pipeline.tiles.splits) pipeline.tiles.splits->build_combine();
}

}  // namespace attnjit::attention
