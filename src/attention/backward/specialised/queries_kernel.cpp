// The split backward's kernel for dQ on Hopper, in persistent blocks that are fed as those of forward are.
//
// Where dQ is too wide for one warpgroup, two can share a tile as a pair. One computes S and the other dP. They
// exchange those, and each then sums its own half of dQ.
#include "attention/backward/common/query_gradient.hpp"
#include "attention/backward/specialised/kernels.hpp"
#include "attention/queries/query_pipeline.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/pipeline/roles.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

bool is_paired(const Tiling& tiling) { return tiling.block_m < tile::square * tiling.warps; }

struct QueriesMemory {
  QueriesMemory(const Variant& variant, const Tiling& tiling, int resident_stages, bool prepares = false)
      : pipeline(layout, variant, tiling,
                 {.resident_stages = resident_stages,
                  .prefetches_output = prepares,
                  .held_columns = is_paired(tiling) ? held_columns(variant, tiling.block_n) : 0}) {
    if (is_paired(tiling))
      exchange =
          layout.add("S and dP", 2 * tile::register_image_bytes({tiling.block_m, tiling.block_n}), ir::chunk_bytes);
  }

  tile::SharedLayout layout;
  QueryPipeline::Buffers pipeline;
  std::optional<tile::SharedSlot> exchange;
};

int pipeline_bytes(const Variant& variant, const Tiling& tiling, int resident_stages) {
  return QueriesMemory(variant, tiling, resident_stages).layout.budget();
}

Tiling query_tiling(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  const int width = variant.key_width;
  const bool lean = variant.has_lean_scores();
  for (const int keys : {2 * tile::square, tile::square}) {
    const Tiling paired{64, keys, 8, 2, width};
    if (width == 2 * of_keys.block_d && width > 256 && !variant.has_tensor_gradients() &&
        pipeline_bytes(variant, paired, 1) <= target.shared_bytes)
      return paired;
  }
  // clang-format off
  Tiling tiling = first_that_applies<Tiling>({
    {variant.has_tensor_gradients(), {128, 32, 8, 2},  "each score has an address and a slope for each gradient"},
    {width <= 128 && lean,           {128, 128, 8, 2}, "S and dP fit the registers"},
    {width <= 128,                   {128, 64, 8, 2},  "the score function takes registers of its own"},
    {!lean,                          {128, 32, 8, 2},  "wide rows and the score function both take registers"},
    {width < 256,                    {128, 64, 8, 2},  "wide rows take more registers"},
    {true,                           {128, 48, 8, 2},  "the widest rows fill the shared memory"},
  }).tiles;
  // clang-format on
  tiling.block_d = of_keys.block_d;
  return fit_query_tiling(tiling, ir::warps_per_warpgroup, target,
                          [&](const Tiling& tried) { return pipeline_bytes(variant, tried, 1); });
}

class QueryConsumer {
 public:
  QueryConsumer(const QueryPipeline& pipeline, const QueriesMemory& memory, const QueryGradient::Outputs& outputs,
                const std::optional<ir::SharedAddress>& exchange, const tile::Team& all)
      : pipeline_(pipeline),
        outputs_(outputs),
        exchange_(exchange),
        held_columns_(memory.pipeline.options.held_columns),
        context_(pipeline.tiles.context),
        team_(all),
        resident_(pipeline.resident_ring),
        keys_(pipeline.key_ring),
        values_(pipeline.value_ring) {
    if (!exchange) return;
    // To the rest of the code, each half of the pair is a thread block that has one slice.
    team_ = {all.builder, all.warp % (all.warps / 2), all.warps / 2, all.unit};
    half_ = all.warp / team_.warps;
    context_.tiling.block_d /= 2;
    barrier_ = context_.builder.reserve_barriers(1);
  }

  void emit(QueryTile tile) const {
    if (exchange_) tile.first_column = half_ * context_.tiling.block_d;
    const QueryGradient gradient(context_, pipeline_.tiles.features, outputs_, team_, tile);
    const auto held = hold_either(team_, {context_.tiling.block_m, held_columns_}, half_, context_,
                                  {TensorId::q, TensorId::dout}, tile.head, tile.first_query);
    const Blocks blocks = pipeline_.tiles.key_blocks(tile);
    const Value stage = resident_.wait();
    context_.builder.repeat(blocks.count, [&](const Value& step) {
      const SharedTile keys = pipeline_.keys.stage(keys_.wait());
      const auto start = [&](int product) {
        const WideOperand left(pipeline_.resident(product, stage), held);
        product == 0 ? gradient.start_scores(left, keys)
                     : gradient.start_weight_gradients(left, pipeline_.values.stage(values_.wait()));
      };
      exchange_ ? share_products(gradient, start) : void(std::ranges::for_each(std::array{0, 1}, start));
      gradient.accumulate(keys, blocks.at(step), pipeline_.bias[keys_.stage()], [&] {
        values_.release();
        resident_.give_back(step == blocks.count - 1);
      });
      wait_for_matmuls(team_);
      keys_.release();
    });
    resident_.advance();
    gradient.store();
  }

 private:
  // The first meeting of the two halves tells each that the other has read its last result.
  void share_products(const QueryGradient& gradient, const std::function<void(int product)>& start) const {
    ir::Builder& builder = context_.builder;
    const auto place_of = [&](int product) {
      return exchange_.value() + product * tile::register_image_bytes(gradient.result_of(0).layout().extent);
    };
    const auto compute = [&](int own) {
      start(own);
      builder.barrier_sync(barrier_, 2 * team_.warps);
      wait_for_matmuls(team_);
      store_registers(place_of(own), gradient.result_of(own));
      builder.barrier_sync(barrier_, 2 * team_.warps);
      const tile::RegisterTile& other = gradient.result_of(1 - own);
      other.assign(load_registers(other, place_of(1 - own)));
    };
    builder.when(half_ == 0, [&] { compute(0); }, [&] { compute(1); });
  }

  const QueryPipeline& pipeline_;
  const QueryGradient::Outputs& outputs_;
  std::optional<ir::SharedAddress> exchange_;
  int held_columns_;
  KernelContext context_;
  tile::Team team_;
  Value half_ = 0;
  int barrier_ = 0;
  tile::RingReader resident_, keys_, values_;
};

void emit_queries(const KernelContext& context, const QueryGradient::Outputs& outputs) {
  const bool roomy = pipeline_bytes(context.variant, context.tiling, 2) <= context.program.target().shared_bytes;
  const QueriesMemory memory(context.variant, context.tiling, roomy ? 2 : 1, outputs.pass.design.queries_prepare);
  const QueryPipeline pipeline(context, memory.pipeline);
  std::optional<ir::SharedAddress> exchange;
  if (memory.exchange) exchange = memory.exchange->allocate(context.builder);
  pipeline.run([&](const tile::Team& team) {
    const QueryConsumer consumer(pipeline, memory, outputs, exchange, team);
    tile::WorkQueue::Reader(pipeline.work).for_each([&](const tile::WorkQueue::Message& message) {
      consumer.emit(pipeline.tiles.from_words(message));
    });
  });
}

}  // namespace

int specialised_queries_bytes(const Variant& variant, const Tiling& of_keys, const ir::TargetInfo& target) {
  return pipeline_bytes(variant, query_tiling(variant, of_keys, target), 1);
}

void build_specialised_queries(const BackwardPass& pass) {
  const Tiling tiling = query_tiling(pass.variant, pass.tiling, pass.program.target());
  KernelContext context = pass.add_kernel("queries", tiling.warps + tile::producer_warps);
  context.tiling = tiling;
  emit_queries(context, {context, pass});
}

}  // namespace attnjit::attention
