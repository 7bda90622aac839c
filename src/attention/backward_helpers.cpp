// The small kernels before and after backward's matmuls. Memory bandwidth is all that they need.
#include <limits>
#include <numbers>

#include "attention/backward.hpp"
#include "attention/backward_kernels.hpp"
#include "attention/score_function.hpp"
#include "support/arithmetic.hpp"
#include "tile/register_order.hpp"

namespace attnjit::attention {
namespace {

constexpr int prepare_warps = 8;

// Beyond this a float32 lse is too coarse to normalise its row, and an exponent could overflow. Such a row gets no
// weights, as does one that saw no key.
constexpr float largest_bias = 0x1p22F;

tile::Team whole_block(ir::Builder& builder) { return {&builder, builder.warp(), builder.warps()}; }

void set_blocks_of_queries(ir::Builder& builder, const BackwardPass& pass) {
  builder.set_blocks(pass.sizes.batch * pass.sizes.heads * pass.query_blocks);
}

void clear(const tile::Team& team, const Value& address, int bytes) {
  for (int done = 0; done < bytes; done += team.threads() * ir::chunk_bytes) {
    const Value offset = team.thread() * ir::chunk_bytes + done;
    const Value inside = done + team.threads() * ir::chunk_bytes <= bytes ? Value(true) : offset < bytes;
    team.builder->store_global(address + offset, {0, 0, 0, 0}, ir::chunk_bytes, inside);
  }
}

}  // namespace

void build_prepare(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("prepare", prepare_warps);
  ir::Builder& builder = context.builder;
  set_blocks_of_queries(builder, pass);
  const QueryBlocks blocks(context, pass);
  const StridedTensor o(context, "o");
  const StridedTensor dout(context, "do");
  const RowTensor lse(context, "lse");
  const RowTensor dlse(context, "dlse");

  const Value id = builder.block_index();
  const Head head = blocks.head_of(id);
  const Value first_query = blocks.first_query_of(id);
  const tile::Offset extent{blocks.rows(), pass.variant.head_dim};
  clear(whole_block(builder), blocks.sums(id), QueryBlocks::sum_bytes(pass.variant, pass.tiling));

  builder.comment("Each query's bias and delta");
  row_dot_products(whole_block(builder), {o[head], dout[head]}, pass.variant.dtype, first_query, extent,
                   [&](const Value& row, const Value& product) {
                     const Value exists = first_query + row < o[head].rows;
                     const auto load = [&](const RowTensor& tensor) {
                       return builder.load_global(tensor.address(head, first_query + row), ir::Type::f32, 4,
                                                  exists & tensor.given())[0];
                     };
                     const Value bias = load(lse) * -std::numbers::log2e_v<float>;
                     const Value weightless = (!exists) | (abs(bias) > largest_bias);
                     const Value place = blocks.statistics(id) + row * 4;
                     builder.store_global(place, {select(weightless, -std::numeric_limits<float>::infinity(), bias)},
                                          4);
                     builder.store_global(place + QueryBlocks::deltas_offset(blocks.rows()),
                                          {select(weightless, 0.0F, product - load(dlse))}, 4);
                   });
}

void build_convert_queries(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("convert", pass.tiling.warps);
  ir::Builder& builder = context.builder;
  set_blocks_of_queries(builder, pass);
  const QueryBlocks blocks(context, pass);
  const ScoreFunction function(context);
  const StridedTensor dq(context, "dq");

  builder.comment("Scale and round dQ");
  const Value id = builder.block_index();
  const tile::RegisterTile gradient = accumulator(whole_block(builder), {blocks.rows(), pass.variant.head_dim},
                                                  query_gradient_groups(pass.variant, pass.tiling));
  const tile::RegisterTile sums(gradient.team(), gradient.layout(), query_sum_type(pass.tiling));
  sums.assign(load_registers(sums, blocks.sums(id)));
  gradient.assign(sums);
  gradient.update([&](const Value& sum, const tile::Point&) { return sum * function.slope(); });
  store(dq[blocks.head_of(id)], blocks.first_query_of(id), convert(gradient, pass.variant.dtype));
}

void build_sum_parts(const BackwardPass& pass) {
  const KernelContext context = pass.add_kernel("sum", key_team_warps(pass.tiling));
  ir::Builder& builder = context.builder;
  builder.set_blocks(select(pass.parts > 1, pass.sizes.batch * pass.sizes.kv_heads * pass.key_tiles, 0));
  const Sizes sizes = pass.sizes.pass_to(builder);
  const PartSums sums(context, pass);
  const Value tile = builder.block_index() % sums.key_tiles;
  const Value plane = builder.block_index() / sums.key_tiles;
  const Head kv_head{plane / sizes.kv_heads, plane % sizes.kv_heads};

  for (const auto& [name, which] : {std::pair{"dk", PartSums::dk}, std::pair{"dv", PartSums::dv}}) {
    builder.comment(std::string("Add up the parts of ") + name);
    const tile::RegisterTile gradient = accumulator(whole_block(builder), {pass.tiling.block_n, pass.variant.head_dim});
    gradient.fill(0.0F);
    builder.repeat(sums.parts, [&](const Value& part) {
      gradient.combine(load_registers(gradient, sums.address(kv_head, tile, part, which)), std::plus{});
    });
    store(StridedTensor(context, name)[kv_head], tile * pass.tiling.block_n, convert(gradient, pass.variant.dtype));
  }
}

}  // namespace attnjit::attention
