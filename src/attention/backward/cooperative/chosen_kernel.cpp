// The backward kernel for chosen keys and joined gradients. A tile is the heads of one query, and walks its keys.
//
// dQ is summed in registers, as in the split pass. Each step also passes P and dS through shared memory, from which
// every warp computes some columns of the block's dK and dV, and adds them to the keys' sums.
#include "attention/backward/common/key_sums.hpp"
#include "attention/backward/common/query_gradient.hpp"
#include "attention/backward/cooperative/kernels.hpp"
#include "tile/copy/shared_copy.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

using tile::SharedTile;

// If Q and dO are held in registers, shared memory has only the slices of them that dK and dV need.
struct ChosenMemory {
  ChosenMemory(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target)
      : resident(layout, "Q and dO", {tiling.block_m, variant.key_width}, variant.dtype,
                 holds_queries(variant, target) ? 0 : 2),
        slices(layout, "slices of Q and dO", {tiling.block_m, tiling.block_d}, variant.dtype, 2 - resident.stages,
               tiling.block_d / SharedTile::slab_columns(variant.key_width, variant.dtype)),
        keys(layout, "K", {tiling.block_n, variant.key_width}, variant.dtype, tiling.stages),
        values(layout, "V", keys.extent, variant.dtype, tiling.stages),
        factors(layout, "dS and P", {tiling.block_m, tiling.block_n}, variant.dtype, 2) {}

  tile::SharedLayout layout;
  SharedTile::Buffer resident, slices, keys, values, factors;
};

// In each pair of tiles here, the first is for dK and the second for dV.
constexpr std::array resident_tensors{TensorId::q, TensorId::dout};

class ChosenKernel {
 public:
  ChosenKernel(const KernelContext& context, const BackwardPass& pass, const KeySums& sums, const ChosenMemory& memory)
      : context_(context),
        builder_(context.builder),
        sums_(sums),
        team_{&builder_, builder_.warp(), context.tiling.warps},
        features_(context),
        outputs_(context, pass),
        lists_(context, Side::queries),
        resident_(builder_, memory.resident),
        slices_(builder_, memory.slices),
        keys_(builder_, memory.keys),
        values_(builder_, memory.values),
        factors_(builder_, memory.factors) {}

  void emit_tile(const QueryTile& tile, const Value& walker) const {
    const tile::LeftOperand queries = load_resident(tile, 0);
    const tile::LeftOperand dout = load_resident(tile, 1);
    const QueryGradient gradient(context_, features_, outputs_, team_, tile);
    const Blocks blocks = lists_.of(tile.head, tile.first_query);
    const auto load = [&](const Value& step, const Value& stage, tile::HeldChunks* /*held*/) {
      const Value first_place = blocks.at(step).first_row;
      start_load(team_, keys_.stage(stage), StridedTensor(context_, TensorId::k)[tile.kv_head()], first_place);
      start_load(team_, values_.stage(stage), StridedTensor(context_, TensorId::v)[tile.kv_head()], first_place);
    };
    tile::staged_loop(builder_, blocks.count, context_.tiling.stages, load, [&](const Value& step, const Value& stage) {
      gradient.start_scores(queries, keys_.stage(stage));
      gradient.start_weight_gradients(dout, values_.stage(stage));
      const QueryGradient::Factors factors = gradient.accumulate(keys_.stage(stage), blocks.at(step), {}, [] {});
      store(factors_.stage(0), factors.score_gradients);
      store(factors_.stage(1), to_factor(factors.weights, factors_.dtype()));
      builder_.sync_block();
      add_to_keys(tile, blocks.at(step), walker);
    });
    gradient.store();
  }

 private:
  tile::LeftOperand load_resident(const QueryTile& tile, int index) const {
    const tile::GlobalMatrix matrix = StridedTensor(context_, resident_tensors.at(index))[tile.head];
    if (slices_.stages() > 0)
      start_load(team_, slices_.stage(index), matrix.from_column(tile.first_column), tile.first_row());
    return hold(team_, resident_.stage(index), matrix, tile.first_row());
  }

  // If the gradients are joined, the warp that has a piece of dK also computes that of dV.
  void add_to_keys(const QueryTile& tile, const Block& block, const Value& walker) const {
    builder_.comment("dK += dS^T Q and dV += P^T dO");
    const Variant& variant = context_.variant;
    const int width = SharedTile::slab_columns(variant.key_width, variant.dtype);
    const int pieces = context_.tiling.block_d / width;
    const int jobs = variant.joined_gradients ? pieces : 2 * pieces;
    const tile::RegisterTile piece = tile::accumulator({&builder_, 0, 1}, {context_.tiling.block_n, width});
    const KeySums::Rows rows = sums_.rows(context_, walker, tile.kv_head(), block.first_row, piece);
    builder_.repeat((jobs + team_.warps - 1 - team_.warp) / team_.warps, [&](const Value& turn) {
      const Value job = team_.warp + turn * team_.warps;
      const Value which = job / pieces;
      const Value in_slice = job % pieces * width;
      const Value column = tile.first_column + in_slice;
      const auto right = [&](const Value& index) {
        return slices_.stages() > 0 ? slices_.stage(index).columns(in_slice, width)
                                    : resident_.stage(index).columns(column, width);
      };
      builder_.when(column < select(which == 0, variant.head_dim, variant.head_dim_v), [&] {
        matmul(piece, factors_.stage(which).transposed(), right(which));
        piece.scale(select(which == 0, features_.score_function.uniform_slope(), 1.0F));
        if (variant.joined_gradients) matmul_add(piece, factors_.stage(1).transposed(), right(1));
        sums_.add(rows, which, column, piece);
      });
    });
  }

  const KernelContext& context_;
  ir::Builder& builder_;
  const KeySums& sums_;
  tile::Team team_;
  Features features_;
  QueryGradient::Outputs outputs_;
  BlockLists lists_;
  SharedTile resident_, slices_, keys_, values_, factors_;
};

}  // namespace

int cooperative_chosen_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target) {
  return ChosenMemory(variant, tiling, target).layout.budget();
}

void build_cooperative_chosen(const BackwardPass& pass) {
  const KeySums sums(pass);
  sums.build_clear();
  const KernelContext context = pass.add_kernel("chosen", pass.tiling.warps);
  const ChosenKernel kernel(context, pass, sums, {pass.variant, pass.tiling, pass.program.target()});
  sums.for_each_tile(context, std::bind_front(&ChosenKernel::emit_tile, &kernel));
  sums.build_convert();
}

}  // namespace attnjit::attention
