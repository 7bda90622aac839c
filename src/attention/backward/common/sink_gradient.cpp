#include "attention/backward/common/sink_gradient.hpp"

#include <numbers>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

constexpr float log2e = std::numbers::log2e_v<float>;

Value term_address(const KernelContext& context, const BackwardPass& pass, const Value& head, const Value& index) {
  ir::Builder& builder = context.builder;
  return builder.parameter("sink_terms", pass.sink_terms) +
         (head * Sizes::in_kernel(context).all_queries(pass.variant) + index) * 4;
}

// Returns a sink's share of its row's weight.
Value weight_of(const Value& sink, const Statistics& statistics) {
  const Value logit = statistics.shift(sink, 1.0F);
  return select(statistics.bias == -infinity, 0.0F, exp2(fma(logit, log2e, statistics.bias)));
}

}  // namespace

void store_sink_term(const KernelContext& context, const BackwardPass& pass, const Head& head, const Value& row,
                     const Statistics& statistics) {
  const Rows& rows = head.sequence.queries;
  if (context.variant.has(TensorId::dquery_sinks)) {
    const std::vector<Value> query = row_indices(head, row);
    const Value weight = weight_of(Lookup(context)(TensorId::query_sinks, query), statistics);
    RowTensor(context, TensorId::dquery_sinks).store(query, -weight * statistics.delta, row < rows.extent);
  }
  if (!context.variant.has(TensorId::dsinks)) return;
  const Value first = head.sequence.first_of_all_queries(context.variant);
  const Value weight = weight_of(Lookup(context)(TensorId::sinks, {head.index}), statistics);
  context.builder.store_global(term_address(context, pass, head.index, first + row), {-weight * statistics.delta}, 4,
                               row < rows.extent);
}

void build_sink_gradient(const BackwardPass& pass) {
  constexpr int warps = 16;
  constexpr int loads_in_flight = 8;
  const KernelContext context = pass.add_kernel(name_of(TensorId::sinks), warps);
  ir::Builder& builder = context.builder;
  builder.set_blocks(pass.sizes.heads);
  const int threads = warps * builder.target().lanes;
  const Value count = Sizes::in_kernel(context).all_queries(pass.variant);

  builder.comment("Add up a head's terms");
  const Variable sum(builder, Value(0.0F));
  builder.repeat(narrow(ceil_div(count, threads * loads_in_flight)), [&](const Value& round) {
    for (int n = 0; n < loads_in_flight; ++n) {
      const Value index = widen(round) * (threads * loads_in_flight) + builder.thread_index() + n * threads;
      sum.set(sum + builder.load_global(term_address(context, pass, builder.block_index(), index), ir::Type::f32, 4,
                                        index < count)[0]);
    }
  });
  const ir::SharedAddress sums = builder.shared_buffer("sums", 4 * warps, 4);
  const Value warp_sum = sum_over_lanes(builder, sum);
  builder.in_lanes(builder.lane() == 0, [&] { builder.store_shared(sums + builder.warp() * 4, {warp_sum}); });
  builder.sync_block();
  const Value share = builder.load_shared(sums + builder.lane() % warps * 4, ir::Type::f32, 4)[0];
  builder.store_global(TensorArguments(context, TensorId::dsinks).address({builder.block_index()}),
                       {sum_over_lanes(builder, select(builder.lane() < warps, share, 0.0F))}, 4,
                       builder.thread_index() == 0);
}

}  // namespace attnjit::attention
