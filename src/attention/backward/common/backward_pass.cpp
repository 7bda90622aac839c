#include "attention/backward/common/backward_pass.hpp"

#include <fmt/core.h>

#include "attention/backward/common/bias_gradient.hpp"
#include "attention/backward/common/statistics.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {

// Column groups must start at slabs of K, so only a single group can leave out the padding.
tile::RegisterTile query_gradient_tile(const KernelContext& context, const tile::Team& all, tile::MatrixUnit unit) {
  if (unit == tile::MatrixUnit::tensor_memory)
    return accumulator(all, {context.tiling.block_m, std::gcd(context.widths().keys, 4 * tile::square)});
  const int groups = query_gradient_groups(context.variant, context.tiling, unit);
  return accumulator(all, {context.tiling.block_m, groups == 1 ? context.widths().keys : context.variant.key_width},
                     groups);
}

BackwardPass::BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling,
                           const BackwardDesign& design)
    : program(program), variant(variant), tiling(tiling), design(design), sizes(Sizes::on_host(program, variant)) {
  const Value tiles = sizes.kv_heads * TileNumbers(variant, sizes, Side::keys, tiling.block_n).count();
  parts =
      choose_parts(program, variant, tiling, program.input("multiprocessors", ir::Type::i32) * design.resident_blocks);
  if ((design.orders_sums || design.single_tile) && Sequences::spare_slots(variant) == 0)
    has_one_tile = (sizes.keys > 0) & (sizes.keys <= tiling.block_n);
  if (design.single_tile && !variant.has(TensorId::dbias)) is_one_kernel = has_one_tile;

  query_blocks = sizes.heads * TileNumbers(variant, sizes, Side::queries, tiling.block_m).count();
  const Value blocks = widen(query_blocks);
  statistics = program.workspace(select(is_one_kernel, 0, blocks) * QueryBlocks::statistics_bytes(tiling.block_m));
  query_sums = program.workspace(select(has_one_tile, 0, blocks) * QueryBlocks::sum_bytes(*this));
  part_sums = program.workspace(widen(select(parts.count() > 1, tiles * parts.count(), 0)) * 2 *
                                tile::register_image_bytes({tiling.block_n, variant.key_width}));
  if (design.draws && !design.queries_prepare)
    counters = program.workspace(((design.orders_sums ? blocks : std::int64_t{0}) + 1) * 4);
  if (variant.has(TensorId::dsinks)) sink_terms = program.workspace(sizes.all_queries(variant) * sizes.heads * 4);
  std::vector<AnyTensor> in_scores{TensorId::bias};
  for (std::size_t index = 0; index < variant.indexed.size(); ++index) in_scores.emplace_back(FunctionTensor{index});
  for (const AnyTensor& tensor : in_scores) {
    if (!variant.has_gradient_of(tensor)) continue;
    const auto shape = TensorArguments(program, tensor).shape;
    TensorSums& sums = tensor_sums[tensor] = variant.has_bias_kernel() ? plan_bias_sums(*this) : TensorSums{};
    sums.address = program.workspace(widen(shape[0]) * shape[1] * shape[2] * shape[3] * 4 * sums.copies);
  }
}

KernelContext BackwardPass::add_kernel(std::string_view name, int warps) const {
  ir::Builder& builder = program.add_kernel(fmt::format("attnjit_backward_{}", name), warps);
  builder.await_earlier();
  return {program, builder, variant, tiling};
}

QueryBlocks::QueryBlocks(const KernelContext& context, const BackwardPass& pass)
    : rows_(pass.tiling.block_m),
      sum_bytes_(sum_bytes(pass)),
      numbers_(pass.variant, Sizes::in_kernel(context), Side::queries, rows_),
      statistics_(context.builder.parameter("statistics", pass.statistics)),
      sums_(context.builder.parameter("query_sums", pass.query_sums)),
      counters_(context.builder.parameter("counters", pass.counters.value_or(std::int64_t{0}))) {}

int QueryBlocks::statistics_bytes(int rows) { return static_cast<int>(Statistics::fields.size()) * rows * 4; }

int QueryBlocks::sum_bytes(const BackwardPass& pass) {
  if (pass.is_split()) return 0;
  return tile::register_image_bytes({pass.tiling.block_m, pass.variant.key_width}, pass.design.query_sum_type);
}

PartSums::PartSums(const KernelContext& context, const BackwardPass& pass)
    : parts(context.builder.parameter("parts", pass.parts.count())),
      tile_bytes_(tile::register_image_bytes({pass.tiling.block_n, pass.variant.key_width})),
      numbers_(pass.variant, Sizes::in_kernel(context), Side::keys, pass.tiling.block_n),
      start_(context.builder.parameter("part_sums", pass.part_sums)) {}

Value PartSums::address(const Head& kv_head, const Value& tile, const Value& part, Gradient gradient) const {
  const Value index = numbers_(kv_head, tile) * parts + part;
  return start_ + widen(2 * index + static_cast<int>(gradient)) * tile_bytes_;
}

}  // namespace attnjit::attention
