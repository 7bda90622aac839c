// The tensor-memory backward kernel, for Blackwell. A persistent thread block owns 128 keys, whose dK and dV stay in
// tensor memory, and walks the queries. Two warpgroups each take half of a step's queries, and write Pᵀ over Sᵀ and dSᵀ
// over dPᵀ. A third adds dQ to its sums in the workspace. The multiplier starts the next step's Sᵀ before this step's
// dK and dQ, so that the exponentials run during those.
#include "attention/backward/tensor_memory/kernel.hpp"

#include "attention/backward/common/key_results.hpp"
#include "attention/backward/common/staged_statistics.hpp"
#include "attention/backward/tensor_memory/pipeline.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/copy/shared_copy.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::Relay;
using tile::RingReader;
using tile::SharedTile;
using tile::TensorTile;

constexpr int halves = 2;
constexpr int computing_registers = 160;
constexpr int adding_registers = 152;

// The kernel's tiles in tensor memory.
struct Products {
  Products(const KernelContext& context, const TensorTile& memory)
      : places(context.variant, context.tiling),
        scores(memory.columns(places.scores, context.tiling.block_m)),
        gradients(memory.columns(places.gradients, context.tiling.block_m)),
        dv(memory.columns(places.dv, context.widths().values)),
        dk(memory.columns(places.dk, context.widths().keys)),
        dq(memory.columns(places.dq, places.dq_piece)) {}

  static TensorTile half(const TensorTile& tile, const Value& index) {
    return tile.columns(index * (tile.width / halves), tile.width / halves);
  }

  // Calls visit(first column of dQ, its place) for each piece.
  template <class Visit>
  void for_dq_pieces(Visit visit) const {
    for (int first = 0; first < dk.width; first += dq.width)
      visit(first, dq.columns(0, std::min(dq.width, dk.width - first)));
  }

  GradientColumns places;
  TensorTile scores, gradients, dv, dk, dq;
};

class KeyMultiplier {
 public:
  KeyMultiplier(const KeyPipeline& pipeline, const Products& products)
      : pipeline_(pipeline),
        builder_(pipeline.tiles.context.builder),
        products_(products),
        owned_(pipeline.owned_ring),
        coming_queries_(pipeline.query_ring),
        queries_(pipeline.query_ring),
        dout_(pipeline.dout_ring),
        scores_(pipeline.score_relays[0]),
        gradients_(pipeline.score_relays[1]),
        dq_(pipeline.dq_relay) {}

  void emit() const {
    pipeline_.for_each_tile([&](const KeyTile&, const QueryWalk& walk) {
      const Value steps = walk.steps();
      builder_.when(steps > 0, [&] {
        owned_.wait();
        start_scores();
        gradients_.take();
        builder_.repeat(steps, [&](const Value& index) { step(index > 0, index + 1 < steps); });
        owned_.release_after_products();
        gradients_.send();
      });
    });
  }

 private:
  void start_scores() const {
    builder_.comment("Multiplier: S^T = K Q^T");
    const int depth = products_.dk.width;
    const SharedTile queries = pipeline_.queries.stage(coming_queries_.wait());
    start_product(products_.scores, pipeline_.keys.columns(0, depth), queries.columns(0, depth).transposed());
    scores_.send();
    coming_queries_.advance();
  }

  void step(const Value& accumulate, const Value& has_next) const {
    builder_.comment("Multiplier: dP^T = V dO^T, and dV += P^T dO");
    const SharedTile dout = pipeline_.dout.columns(0, products_.dv.width);
    dout_.wait();
    if (products_.places.shares_dq()) dq_.take();
    start_product(products_.gradients, pipeline_.values.columns(0, products_.dv.width), dout.transposed());
    gradients_.send();
    scores_.take();
    add_product(products_.dv, products_.scores, dout, accumulate);
    dout_.release_after_products();
    builder_.when(has_next, [&] { start_scores(); });

    builder_.comment("Multiplier: dK += dS^T Q, and dQ = dS K");
    gradients_.take();
    add_product(products_.dk, products_.gradients, pipeline_.queries.stage(queries_.stage()), accumulate);
    queries_.release_after_products();
    products_.for_dq_pieces([&](int first, const TensorTile& piece) {
      if (!products_.places.shares_dq()) dq_.take();
      start_product(piece, pipeline_.score_gradients.transposed(), pipeline_.keys.columns(first, piece.width));
      dq_.send();
    });
  }

  // Each warpgroup has left its half of the left operand at the start of its own columns of `factors`.
  static void add_product(const TensorTile& sums, const TensorTile& factors, const SharedTile& right,
                          const Value& accumulate) {
    for (int index = 0; index < halves; ++index) {
      const TensorTile left = Products::half(factors, index).as(right.dtype());
      start_product(sums, left, right.rows(index * left.width, left.width).columns(0, sums.width),
                    index > 0 ? true : accumulate);
    }
  }

  const KeyPipeline& pipeline_;
  ir::Builder& builder_;
  Products products_;
  RingReader owned_, coming_queries_, queries_, dout_;
  Relay::MultiplierEnd scores_, gradients_, dq_;
};

class ScoreGradients {
 public:
  ScoreGradients(const KeyPipeline& pipeline, const Products& products, const tile::Team& all)
      : pipeline_(pipeline),
        context_(pipeline.tiles.context),
        products_(products),
        half_(all.warp / ir::warps_per_warpgroup),
        team_{all.builder, all.warp % ir::warps_per_warpgroup, ir::warps_per_warpgroup,
              tile::MatrixUnit::tensor_memory},
        own_scores_(Products::half(products.scores, half_)),
        own_gradients_(Products::half(products.gradients, half_)),
        first_query_(half_ * own_scores_.width),
        statistics_(pipeline.statistics_ring),
        scores_(pipeline.score_relays[0]),
        gradients_(pipeline.score_relays[1]),
        results_(pipeline.tiles) {}

  void emit() const {
    ir::Builder& builder = context_.builder;
    clear_unused_queries();
    pipeline_.for_each_tile([&](const KeyTile& tile, const QueryWalk& walk) {
      const Value has_steps = walk.steps() > 0;
      builder.repeat(walk.steps(), [&](const Value&) {
        step(tile, walk.head(), walk.block());
        walk.advance();
      });
      builder.comment("Store dK and dV");
      builder.when(has_steps, [&] { gradients_.take(); });
      builder.when(
          half_ == 0, [&] { store_result(tile, products_.dv, PartSums::dv, has_steps); },
          [&] { store_result(tile, products_.dk, PartSums::dk, has_steps); });
      builder.when(has_steps, [&] { gradients_.send(); });
    });
  }

 private:
  RegisterTile registers(int columns) const { return accumulator(team_, {ir::tensor_rows, columns}); }

  // The product for dQ reads 128 columns of dSᵀ, however few queries a step has.
  void clear_unused_queries() const {
    const int used = context_.tiling.block_m;
    if (used == ir::tensor_rows) return;
    const RegisterTile zeros = registers((ir::tensor_rows - used) / halves);
    zeros.fill(0.0F);
    store_whole_rows(pipeline_.score_gradients, half_ * zeros.layout().extent.column + used,
                     convert(zeros, context_.variant.dtype));
  }

  void step(const KeyTile& tile, const Head& head, const Block& queries) const {
    const Features& features = pipeline_.tiles.features;
    const DType dtype = context_.variant.dtype;
    context_.builder.comment("The main loop: a block of queries");
    const RegisterTile scores = registers(own_scores_.width);
    const ScoreBlock block =
        queries.describe({scores, head, {queries.first_row + first_query_, tile.first_key}, tile::Axis::column});
    const ir::SharedAddress staged = pipeline_.statistics(statistics_.wait_to_load()) + first_query_ * 4;
    const StagedStatistics statistics{scores, context_.tiling.block_m, [&] { return staged; }};
    const Value coarse = statistics.has_coarse_rows();
    scores_.take();
    load(scores, own_scores_);
    const RegisterTile weights = recompute_weights(block, features, dtype, statistics.for_weights(coarse));
    store(own_scores_.as(dtype), convert(weights, dtype));
    scores_.send();

    const RegisterTile gradients = registers(own_scores_.width);
    gradients_.take();
    load(gradients, own_gradients_);
    to_differences(block.with_tile(gradients), features.dropout, statistics.read(&Statistics::delta));
    gradients.combine(scores.values(), std::multiplies{});
    const RegisterTile packed = convert(gradients, dtype);
    // The last step's product for dQ came before this step's dPᵀ, so it has finished reading dSᵀ.
    store_whole_rows(pipeline_.score_gradients, first_query_, packed);
    store(own_gradients_.as(dtype), packed);
    context_.builder.proxy_fence();
    gradients_.send();
    statistics_.release();
  }

  void store_result(const KeyTile& tile, const TensorTile& sums, PartSums::Gradient which, const Value& exists) const {
    constexpr int widest = 4 * tile::square;
    for (int first = 0; first < sums.width; first += widest) {
      const TensorTile place = sums.columns(first, std::min(widest, sums.width - first));
      const RegisterTile piece = registers(place.width);
      context_.builder.when(exists, [&] { load(piece, place); }, [&] { piece.fill(0.0F); });
      results_.store(tile, piece, which, first);
    }
  }

  const KeyPipeline& pipeline_;
  const KernelContext& context_;
  Products products_;
  Value half_;
  tile::Team team_;
  TensorTile own_scores_, own_gradients_;
  Value first_query_;
  RingReader statistics_;
  Relay::ComputingEnd scores_, gradients_;
  KeyResults results_;
};

void add_query_gradients(const KeyPipeline& pipeline, const Products& products, const tile::Team& team) {
  const QueryBlocks& blocks = pipeline.tiles.query_blocks;
  const Relay::ComputingEnd relay(pipeline.dq_relay);
  pipeline.for_each_tile([&](const KeyTile&, const QueryWalk& walk) {
    team.builder->repeat(walk.steps(), [&](const Value&) {
      team.builder->comment("Add a block's dQ to its sums");
      const Value sums = blocks.sums(blocks.id(walk.head(), walk.block().index));
      products.for_dq_pieces([&](int first, const TensorTile& place) {
        const RegisterTile piece = accumulator(team, {blocks.rows(), place.width});
        relay.take();
        load(piece, place);
        relay.send();
        add_registers_atomically(sums + tile::register_image_bytes({blocks.rows(), first}), piece);
      });
      walk.advance();
    });
  });
}

}  // namespace

void build_tensor_memory_keys(const BackwardPass& pass) {
  const Tiling& tiling = pass.tiling;
  const KernelContext context = pass.add_kernel("keys", tile::producer_warps + tiling.warps + ir::warps_per_warpgroup);
  ir::Builder& builder = context.builder;
  builder.pair_floats();
  const KeyPipeline::Buffers buffers(pass.variant, tiling);
  const KeyPipeline pipeline(context, pass, buffers);
  const tile::TensorMemory memory(builder, buffers.address, GradientColumns(pass.variant, tiling).total);
  const auto products = [&] { return Products(context, memory.all()); };
  builder.sync_block();

  std::vector<tile::Role> producers = pipeline.producers();
  producers.emplace_back([&] { KeyMultiplier(pipeline, products()).emit(); });
  const auto compute = [&](const tile::Team& team) { ScoreGradients(pipeline, products(), team).emit(); };
  const auto add = [&](const tile::Team& all) {
    const tile::Team team{&builder, all.warp, KeyPipeline::dq_warps(tiling), tile::MatrixUnit::tensor_memory};
    builder.when(team.warps == all.warps ? true : all.warp < team.warps,
                 [&] { add_query_gradients(pipeline, products(), team); });
  };
  tile::specialise(builder, producers,
                   {{tiling.warps, computing_registers, compute}, {ir::warps_per_warpgroup, adding_registers, add}});
  memory.free();
}

}  // namespace attnjit::attention
