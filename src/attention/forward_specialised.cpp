// Forward on Hopper, in persistent blocks. Four producer warps pick the tiles and load Q, K and V with TMA. Each
// consumer warpgroup starts a block's Q·Kᵀ together with the P·V of the block before, and does the new softmax while
// that runs.
#include <algorithm>

#include "attention/forward.hpp"
#include "attention/forward_tile.hpp"
#include "attention/work_queue.hpp"
#include "tile/matmul.hpp"
#include "tile/roles.hpp"
#include "tile/shared_copy.hpp"

namespace attnjit::attention {
namespace {

using tile::RegisterTile;
using tile::Ring;
using tile::RingReader;
using tile::SharedTile;

constexpr int loader_warps = 3;

struct SharedPlan {
  SharedPlan(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : query_stages(tiling.uses(switches::overlap_tiles) && !tiling.uses(switches::query_in_registers) ? 2 : 1) {
    constexpr int barriers_and_queue = 1024;
    const int rows = query_stages * tiling.block_m + 2 * tiling.stages * tiling.block_n;
    bytes = SharedTile::bytes({rows, variant.head_dim}) + barriers_and_queue;
    const int slab = SharedTile::slab_columns(variant.head_dim);
    const int spare_slabs = std::max(target.shared_bytes - bytes, 0) / SharedTile::bytes({tiling.block_m, slab});
    staging_columns = std::min(spare_slabs * slab, variant.head_dim);
    if (staging_columns > 0 && SharedTile::slab_columns(staging_columns) != slab) staging_columns -= slab;
    bytes += SharedTile::bytes({tiling.block_m, staging_columns});
  }

  int query_stages;
  /// O leaves through whatever shared memory is left, or straight from registers if that is none.
  int staging_columns = 0;
  int bytes = 0;
};

WorkQueue::Message to_message(const QueryTile& tile) {
  return {tile.head.batch, tile.head.index, tile.kv_head_index, tile.first_query};
}

QueryTile to_tile(const WorkQueue::Message& words) { return {{words[0], words[1]}, words[2], words[3]}; }

// What the producers and the consumers share. The tiles come first, since each is aligned to a kibibyte.
struct Pipeline {
  Pipeline(const KernelContext& context, const SharedPlan& plan)
      : problem(context, Blocks::persistent),
        queries(context.builder, "Q", {context.tiling.block_m, context.variant.head_dim}, context.variant.dtype,
                plan.query_stages),
        keys(context.builder, "K", {context.tiling.block_n, context.variant.head_dim}, context.variant.dtype,
             context.tiling.stages),
        values(context.builder, "V", keys.extent(), keys.dtype(), context.tiling.stages),
        staging(make_staging(context, plan)),
        query_ring(context.builder, "Q", plan.query_stages, 1, context.tiling.warps),
        key_ring(context.builder, "K", context.tiling.stages, 1, context.tiling.warps),
        value_ring(context.builder, "V", context.tiling.stages, 1, context.tiling.warps),
        work(context.builder, loader_warps + context.tiling.warps) {}

  static std::optional<SharedTile> make_staging(const KernelContext& context, const SharedPlan& plan) {
    if (plan.staging_columns == 0) return std::nullopt;
    return SharedTile(context.builder, "O", {context.tiling.block_m, plan.staging_columns}, context.variant.dtype);
  }

  ForwardProblem problem;
  SharedTile queries, keys, values;
  std::optional<SharedTile> staging;
  Ring query_ring, key_ring, value_ring;
  WorkQueue work;
};

void pick_tiles(const Pipeline& pipeline) {
  pipeline.problem.context.builder.comment("Producer: pick the tiles");
  const WorkQueue::Writer queue(pipeline.work);
  pipeline.problem.for_each_tile([&](const QueryTile& tile) { queue.push(to_message(tile)); });
  queue.close();
}

void load_next(const Ring& ring, const tile::RingWriter& writer, const SharedTile& stages,
               const tile::MappedMatrix& from, const Value& first_row) {
  ir::Builder& builder = *ring.builder;
  const Value stage = writer.acquire();
  builder.in_lanes(builder.elect(), [&] {
    builder.mbarrier_expect(ring.full(stage), SharedTile::bytes(stages.extent()));
    start_load(builder, stages.stage(stage), from, first_row, ring.full(stage));
  });
}

void load_queries(const Pipeline& pipeline) {
  const KernelContext& context = pipeline.problem.context;
  ir::Builder& builder = context.builder;
  builder.comment("Producer: load Q");
  const MappedTensor q(context, "q", tile::load_box(pipeline.queries.extent()));
  const tile::RingWriter writer(pipeline.query_ring);
  WorkQueue::Reader(pipeline.work).for_each([&](const WorkQueue::Message& message) {
    const QueryTile tile = to_tile(message);
    // Without overlap the consumers wait for this load, so it had better come from L2.
    if (!context.tiling.uses(switches::overlap_tiles)) {
      builder.in_lanes(builder.elect(),
                       [&] { prefetch(builder, pipeline.queries.extent(), q[tile.head], tile.first_query); });
    }
    load_next(pipeline.query_ring, writer, pipeline.queries, q[tile.head], tile.first_query);
  });
}

void load_key_blocks(const Pipeline& pipeline, const std::string& name, const Ring& ring, const SharedTile& stages) {
  const KernelContext& context = pipeline.problem.context;
  context.builder.comment("Producer: load " + name);
  const MappedTensor tensor(context, name, tile::load_box(stages.extent()));
  const tile::RingWriter writer(ring);
  WorkQueue::Reader(pipeline.work).for_each([&](const WorkQueue::Message& message) {
    const QueryTile tile = to_tile(message);
    const KeyBlocks blocks = pipeline.problem.key_blocks(tile);
    context.builder.repeat(blocks.count, [&](const Value& step) {
      load_next(ring, writer, stages, tensor[tile.kv_head()], blocks.first_key(step));
    });
  });
}

class Consumer {
 public:
  Consumer(const Pipeline& pipeline, const tile::Team& team)
      : pipeline_(pipeline),
        context_(pipeline.problem.context),
        builder_(context_.builder),
        team_(team),
        state_(pipeline.problem, team),
        weights_(team, state_.scores.layout(), context_.variant.dtype),
        query_(team, state_.output.layout(), context_.variant.dtype),
        queries_(pipeline.query_ring),
        keys_(pipeline.key_ring),
        values_(pipeline.value_ring),
        turns_(team, context_.tiling.uses(switches::ping_pong)),
        work_(pipeline.work),
        store_(make_store()) {}

  void emit() const {
    context_.tiling.uses(switches::overlap_tiles) ? overlapping_tiles() : separate_tiles();
    if (pipeline_.staging) tile::wait_for_stores(builder_);
  }

 private:
  using Store = std::function<void(const QueryTile&, const RegisterTile&)>;
  using Totals = std::vector<OnlineSoftmax::Total>;

  void separate_tiles() const {
    work_.for_each([&](const WorkQueue::Message& message) {
      const QueryTile tile = to_tile(message);
      first_block(tile, false);
      later_blocks(tile);
      last_product();
      store_(tile, state_.finish(tile, state_.softmax.totals()));
    });
  }

  void overlapping_tiles() const {
    builder_.when(!work_.closed(), [&] {
      first_block(to_tile(work_.current()), false);
      builder_.loop([&] {
        const QueryTile tile = to_tile(work_.current());
        later_blocks(tile);
        const Totals totals = state_.softmax.totals();
        work_.next();
        builder_.when(work_.closed(), [&] { last_product(); }, [&] { first_block(to_tile(work_.current()), true); });
        store_(tile, state_.finish(tile, totals));
        builder_.break_if(work_.closed());
      });
    });
  }

  void first_block(const QueryTile& tile, bool with_last_product) const {
    builder_.comment("A new tile: its first block of keys");
    const SharedTile queries = pipeline_.queries.stage(queries_.wait());
    if (query_in_registers()) load(query_, queries);
    compute_scores(tile, 0, with_last_product);
    state_.softmax.start();
    state_.softmax.exponentiate();
    if (with_last_product) finish_product();
    weights_.assign(state_.scores);
  }

  void later_blocks(const QueryTile& tile) const {
    state_.output.fill(0.0F);
    builder_.repeat(pipeline_.problem.key_blocks(tile).count - 1, [&](const Value& earlier) {
      builder_.comment("The main loop: a later block of keys");
      compute_scores(tile, earlier + 1, true);
      const Correction correction = state_.softmax.follow();
      state_.softmax.exponentiate();
      finish_product();
      weights_.assign(state_.scores);
      correction.apply(state_.output, ForwardState::query_axis);
    });
    queries_.advance();
  }

  // S = Q·Kᵀ, masked. With `and_product`, O += P·V for the block before is running when this returns.
  void compute_scores(const QueryTile& tile, const Value& step, bool and_product) const {
    const SharedTile keys = pipeline_.keys.stage(keys_.wait());
    if (and_product) turns_.wait_for_turn();
    matmul(state_.scores, query_in_registers() ? tile::LeftOperand(query_) : pipeline_.queries.stage(queries_.stage()),
           keys.transposed());
    if (and_product) {
      start_product();
      turns_.pass_turn();
    }
    wait_for_matmuls(team_, and_product ? 1 : 0);
    keys_.release();

    const KeyBlocks blocks = pipeline_.problem.key_blocks(tile);
    if (!query_in_registers()) queries_.give_back(step == blocks.count - 1);
    if (query_in_registers() && step.is(0)) queries_.give_back();
    state_.prepare_scores(tile, blocks.first_key(step));
  }

  void start_product() const { matmul_add(state_.output, weights_, pipeline_.values.stage(values_.wait())); }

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

  bool query_in_registers() const { return context_.tiling.uses(switches::query_in_registers); }

  Store make_store() const {
    if (!pipeline_.staging) {
      return [o = StridedTensor(context_, "o")](const QueryTile& tile, const RegisterTile& output) {
        store(o[tile.head], tile.first_query, output);
      };
    }
    return [o = MappedTensor(context_, "o", tile::store_box(context_.variant.head_dim)), staging = *pipeline_.staging](
               const QueryTile& tile, const RegisterTile& output) {
      start_store(o[tile.head], tile.first_query, output, staging);
    };
  }

  const Pipeline& pipeline_;
  const KernelContext& context_;
  ir::Builder& builder_;
  tile::Team team_;
  ForwardState state_;
  RegisterTile weights_;
  RegisterTile query_;
  RingReader queries_, keys_, values_;
  tile::PingPong turns_;
  WorkQueue::Reader work_;
  Store store_;
};

}  // namespace

Budget specialised_forward_budget(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return {.shared_bytes = SharedPlan(variant, tiling, target).bytes,
          .registers = ForwardState::registers(variant, tiling, target),
          .register_limit = tile::registers_per_consumer(target, tiling.warps)};
}

void build_specialised_forward(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling) {
  ir::Builder& builder = program.add_kernel("attnjit_forward", tile::producer_warps + tiling.warps);
  const Pipeline pipeline({program, builder, variant, tiling}, SharedPlan(variant, tiling, program.target()));
  builder.sync_block();
  tile::specialise(builder,
                   {[&] { pick_tiles(pipeline); }, [&] { load_queries(pipeline); },
                    [&] { load_key_blocks(pipeline, "k", pipeline.key_ring, pipeline.keys); },
                    [&] { load_key_blocks(pipeline, "v", pipeline.value_ring, pipeline.values); }},
                   [&](const tile::Team& team) { Consumer(pipeline, team).emit(); });
}

}  // namespace attnjit::attention
