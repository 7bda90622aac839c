#include "attention/backward/common/backward_pass.hpp"

#include <fmt/core.h>

#include "attention/backward/common/statistics.hpp"
#include "support/arithmetic.hpp"
#include "tile/copy/register_image.hpp"

namespace attnjit::attention {
namespace {

// With fewer tiles than this for each multiprocessor, the last round of them leaves much of the GPU idle.
constexpr int tiles_per_multiprocessor = 3;

}  // namespace

BackwardPass::BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling,
                           const BackwardDesign& design)
    : program(program), variant(variant), tiling(tiling), design(design), sizes(Sizes::on_host(program, variant)) {
  const Value tiles = sizes.kv_heads * TileNumbers(variant, sizes, Side::keys, tiling.block_n).count();
  const Value enough = tiles_per_multiprocessor * program.input("multiprocessors", ir::Type::i32);
  const bool sliced = tiling.block_d < variant.key_width;
  heads_per_part = max(sliced ? sizes.group : ceil_div(sizes.group, ceil_div(enough, max(tiles, 1))), 1);
  parts = sliced ? 1 : max(ceil_div(sizes.group, heads_per_part), 1);

  const Value blocks = widen(sizes.heads * TileNumbers(variant, sizes, Side::queries, tiling.block_m).count());
  statistics = program.workspace(blocks * QueryBlocks::statistics_bytes(tiling.block_m));
  query_sums = program.workspace(blocks * QueryBlocks::sum_bytes(*this));
  part_sums = program.workspace(widen(select(parts > 1, tiles * parts, 0)) * 2 *
                                tile::register_image_bytes({tiling.block_n, variant.key_width}));
  if (variant.has(TensorId::dsinks)) sink_terms = program.workspace(sizes.all_queries(variant) * sizes.heads * 4);
  std::vector<AnyTensor> in_scores{TensorId::bias};
  for (std::size_t index = 0; index < variant.indexed.size(); ++index) in_scores.emplace_back(FunctionTensor{index});
  for (const AnyTensor& tensor : in_scores) {
    if (!variant.has_gradient_of(tensor)) continue;
    const auto shape = TensorArguments(program, tensor).shape;
    tensor_sums[tensor] = program.workspace(widen(shape[0]) * shape[1] * shape[2] * shape[3] * 4);
  }
}

KernelContext BackwardPass::add_kernel(std::string_view name, int warps) const {
  return {program, program.add_kernel(fmt::format("attnjit_backward_{}", name), warps), variant, tiling};
}

QueryBlocks::QueryBlocks(const KernelContext& context, const BackwardPass& pass)
    : rows_(pass.tiling.block_m),
      sum_bytes_(sum_bytes(pass)),
      numbers_(pass.variant, Sizes::in_kernel(context), Side::queries, rows_),
      statistics_(context.builder.parameter("statistics", pass.statistics)),
      sums_(context.builder.parameter("query_sums", pass.query_sums)) {}

int QueryBlocks::statistics_bytes(int rows) { return static_cast<int>(Statistics::fields.size()) * rows * 4; }

int QueryBlocks::sum_bytes(const BackwardPass& pass) {
  if (pass.tiling.uses(Switch::split)) return 0;
  return tile::register_image_bytes({pass.tiling.block_m, pass.variant.key_width}, pass.design.query_sum_type);
}

PartSums::PartSums(const KernelContext& context, const BackwardPass& pass)
    : parts(context.builder.parameter("parts", pass.parts)),
      tile_bytes_(tile::register_image_bytes({pass.tiling.block_n, pass.variant.key_width})),
      numbers_(pass.variant, Sizes::in_kernel(context), Side::keys, pass.tiling.block_n),
      start_(context.builder.parameter("part_sums", pass.part_sums)) {}

Value PartSums::address(const Head& kv_head, const Value& tile, const Value& part, Gradient gradient) const {
  const Value index = numbers_(kv_head, tile) * parts + part;
  return start_ + widen(2 * index + static_cast<int>(gradient)) * tile_bytes_;
}

}  // namespace attnjit::attention
