#include "attention/forward_tile.hpp"

#include <numeric>

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

WorkShape work_shape(const KernelContext& context) {
  const Sizes sizes = Sizes::on_host(context.program);
  return {sizes.batch, sizes.heads, ceil_div(sizes.queries, context.tiling.block_m), context.variant.mask.causal};
}

}  // namespace

ForwardProblem::ForwardProblem(const KernelContext& context, Blocks blocks)
    : context(context),
      sizes(Sizes::on_host(context.program).pass_to(context.builder)),
      score_function(context),
      visibility(context.builder, context.variant.mask, sizes),
      lse(context, "lse"),
      order_(context, work_shape(context), blocks) {}

void ForwardProblem::for_each_tile(const std::function<void(const QueryTile&)>& body) const {
  // Tiles count back from the last query, so that the one that is partly empty is the one with the fewest keys. They
  // keep to multiples of 64 where they can, as the blocks of keys do.
  const int block_m = context.tiling.block_m;
  const Value end = round_up(sizes.queries, std::gcd(block_m, 64));
  order_.for_each([&](const WorkItem& item) {
    body({.head = item.head,
          .kv_head_index = item.head.index / sizes.group,
          .first_query = end - (item.rank + 1) * block_m});
  });
}

KeyBlocks ForwardProblem::key_blocks(const QueryTile& tile) const {
  return visibility.key_blocks({tile.first_query, context.tiling.block_m}, context.tiling.block_n);
}

ForwardState::ForwardState(const ForwardProblem& problem, const tile::Team& team)
    : scores(accumulator(team, {problem.context.tiling.block_m, problem.context.tiling.block_n})),
      output(accumulator(team, {problem.context.tiling.block_m, problem.context.variant.head_dim})),
      softmax(scores, query_axis, problem.score_function),
      problem_(problem) {}

void ForwardState::prepare_scores(const QueryTile& tile, const Value& first_key) const {
  const ScoreBlock block{scores, {tile.first_query, first_key}, query_axis};
  problem_.score_function.apply(block);
  problem_.visibility.apply(block);
}

tile::RegisterTile ForwardState::finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const {
  ir::Builder& builder = problem_.context.builder;
  builder.comment("Normalise, and store lse and O");
  const std::vector<tile::Line> lines = output.lines(query_axis);
  const Value stores_lse = problem_.lse.given() & output.leads_line(query_axis);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Normaliser normaliser = softmax.finish(totals[n]);
    lines[n].update([&](const Value& sum) { return sum * normaliser.inverse_sum; });
    const Value query = tile.first_query + lines[n].index;
    builder.store_global(problem_.lse.address(tile.head, query), {normaliser.lse}, sizeof(float),
                         stores_lse & within(query, problem_.sizes.queries));
  }
  return convert(output, problem_.context.variant.dtype);
}

int ForwardState::registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  constexpr int addresses_and_counters = 24;
  // In halves of a register for each query. Only the specialised schedule holds the last weights beside new scores.
  const int weights = tiling.kind == ScheduleKind::specialised ? tiling.block_n : 0;
  const int query = tiling.uses(switches::query_in_registers) ? variant.head_dim : 0;
  const int halves = 2 * (variant.head_dim + tiling.block_n) + weights + query;
  return tiling.block_m * halves / (2 * tiling.warps * target.lanes) + addresses_and_counters;
}

}  // namespace attnjit::attention
