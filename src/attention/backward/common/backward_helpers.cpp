#include "attention/backward/common/backward_helpers.hpp"

#include <fmt/core.h>

#include "attention/addressing/tensors.hpp"
#include "attention/backward/common/statistics.hpp"
#include "attention/scores/score_function.hpp"
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {
namespace {

constexpr int prepare_warps = 8;

tile::Team whole_block(ir::Builder& builder) { return {&builder, builder.warp(), builder.warps()}; }

void for_query_blocks(const KernelContext& context, const BackwardPass& pass, const VisitItem& visit) {
  order_work(Sequences(context), {Side::queries, pass.tiling.block_m, pass.sizes.heads})(visit);
}

void clear(const tile::Team& team, const Value& address, int bytes) {
  for (int done = 0; done < bytes; done += team.threads() * ir::chunk_bytes) {
    const Value offset = team.thread() * ir::chunk_bytes + done;
    const Value inside = done + team.threads() * ir::chunk_bytes <= bytes ? Value(true) : offset < bytes;
    team.builder->store_global(address + offset, {0, 0, 0, 0}, ir::chunk_bytes, inside);
  }
}

void prepare_block(const KernelContext& context, const BackwardPass& pass, const WorkItem& item) {
  ir::Builder& builder = context.builder;
  const QueryBlocks blocks(context, pass);
  const StridedTensor o(context, TensorId::o);
  const StridedTensor dout(context, TensorId::dout);
  const QueryStatistics statistics(context, pass);

  const Head& head = item.head;
  const Value id = blocks.id(head, item.rank);
  const Value first_query = item.rank * blocks.rows();
  const tile::Offset extent{blocks.rows(), pass.variant.value_width};
  clear(whole_block(builder), blocks.sums(id), QueryBlocks::sum_bytes(pass));

  builder.comment("Each query's bias and delta");
  row_dot_products(whole_block(builder), {o[head], dout[head]}, first_query, extent,
                   [&](const Value& row, const Value& product) {
                     statistics.store(head, first_query + row,
                                      statistics.compute(statistics.read(head, first_query + row), product));
                   });
}

}  // namespace

void build_prepare(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("prepare", prepare_warps);
  for_query_blocks(context, pass, [&](const WorkItem& item) { prepare_block(context, pass, item); });
}

void build_convert_queries(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("convert", pass.tiling.warps);
  ir::Builder& builder = context.builder;
  const QueryBlocks blocks(context, pass);
  const ScoreFunction function(context);
  const StridedTensor dq(context, TensorId::dq, Access::write);
  for_query_blocks(context, pass, [&](const WorkItem& item) {
    builder.comment("Scale and round dQ");
    const tile::RegisterTile gradient = accumulator(whole_block(builder), {blocks.rows(), pass.variant.key_width},
                                                    query_gradient_groups(pass.variant, pass.tiling, pass.design.unit));
    const tile::RegisterTile sums(gradient.team(), gradient.layout(), pass.design.query_sum_type);
    sums.assign(load_registers(sums, blocks.sums(blocks.id(item.head, item.rank))));
    gradient.assign(sums);
    gradient.scale(function.uniform_slope());
    store(dq[item.head], item.rank * blocks.rows(), convert(gradient, pass.variant.dtype));
  });
}

void build_sum_parts(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("sum", key_team_warps(pass.tiling));
  ir::Builder& builder = context.builder;
  const PartSums sums(context, pass);
  const WorkShape shape{Side::keys, pass.tiling.block_n, select(pass.parts > 1, pass.sizes.kv_heads, 0)};
  order_work(Sequences(context), shape)([&](const WorkItem& item) {
    for (const PartSums::Gradient which : {PartSums::dk, PartSums::dv}) {
      const TensorId tensor = which == PartSums::dk ? TensorId::dk : TensorId::dv;
      builder.comment(fmt::format("Add up the parts of {}", name_of(tensor)));
      const tile::RegisterTile gradient =
          accumulator(whole_block(builder), {pass.tiling.block_n, pass.variant.key_width});
      gradient.fill(0.0F);
      builder.repeat(sums.parts, [&](const Value& part) {
        gradient.combine(load_registers(gradient, sums.address(item.head, item.rank, part, which)), std::plus{});
      });
      store(StridedTensor(context, tensor, Access::write)[item.head], item.rank * pass.tiling.block_n,
            convert(gradient, pass.variant.dtype));
    }
  });
}

}  // namespace attnjit::attention
