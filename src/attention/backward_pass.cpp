#include "attention/backward_pass.hpp"

#include "support/arithmetic.hpp"
#include "tile/register_order.hpp"

namespace attnjit::attention {
namespace {

// With fewer, the last round of tiles leaves much of the GPU idle.
constexpr int tiles_per_multiprocessor = 3;

}  // namespace

BackwardPass::BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling)
    : program(program),
      variant(variant),
      tiling(tiling),
      sizes(Sizes::on_host(program)),
      query_blocks(ceil_div(sizes.queries, tiling.block_m)),
      key_tiles(ceil_div(sizes.keys, tiling.block_n)) {
  const Value tiles = sizes.batch * sizes.kv_heads * key_tiles;
  const Value enough = tiles_per_multiprocessor * program.input("multiprocessors", ir::Type::i32);
  heads_per_part = max(ceil_div(sizes.group, ceil_div(enough, max(tiles, 1))), 1);
  parts = max(ceil_div(sizes.group, heads_per_part), 1);

  const Value blocks = widen(sizes.batch * sizes.heads * query_blocks);
  statistics = program.workspace(blocks * QueryBlocks::statistics_bytes(tiling.block_m));
  query_sums = program.workspace(blocks * QueryBlocks::sum_bytes(variant, tiling));
  part_sums = program.workspace(widen(select(parts > 1, tiles * parts, 0)) * 2 *
                                tile::bytes_in_register_order({tiling.block_n, variant.head_dim}));
}

KernelContext BackwardPass::add_kernel(const std::string& name, int warps) const {
  return {program, program.add_kernel("attnjit_backward_" + name, warps), variant, tiling};
}

QueryBlocks::QueryBlocks(const KernelContext& context, const BackwardPass& pass)
    : rows_(pass.tiling.block_m),
      sum_bytes_(sum_bytes(pass.variant, pass.tiling)),
      heads_(context.builder.parameter("block_heads", pass.sizes.heads)),
      per_head_(context.builder.parameter("query_blocks", pass.query_blocks)),
      statistics_(context.builder.parameter("statistics", pass.statistics)),
      sums_(context.builder.parameter("query_sums", pass.query_sums)) {}

int QueryBlocks::sum_bytes(const Variant& variant, const Tiling& tiling) {
  if (tiling.uses(switches::split)) return 0;
  return tile::bytes_in_register_order({tiling.block_m, variant.head_dim}, query_sum_type(tiling));
}

PartSums::PartSums(const KernelContext& context, const BackwardPass& pass)
    : parts(context.builder.parameter("parts", pass.parts)),
      key_tiles(context.builder.parameter("key_tiles", pass.key_tiles)),
      tile_bytes_(tile::bytes_in_register_order({pass.tiling.block_n, pass.variant.head_dim})),
      kv_heads_(context.builder.parameter("part_kv_heads", pass.sizes.kv_heads)),
      start_(context.builder.parameter("part_sums", pass.part_sums)) {}

Value PartSums::address(const Head& kv_head, const Value& tile, const Value& part, Gradient gradient) const {
  const Value index = ((kv_head.batch * kv_heads_ + kv_head.index) * key_tiles + tile) * parts + part;
  return start_ + widen(2 * index + static_cast<int>(gradient)) * tile_bytes_;
}

}  // namespace attnjit::attention
