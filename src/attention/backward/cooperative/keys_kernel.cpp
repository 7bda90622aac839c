// The cooperative kernel for dK and dV, in which every warp both loads and computes. A thread block takes one tile of
// keys.
//
// In the fused pass, each step's dQ is computed at the start of the next step. The barrier that the loads need there
// anyway then also makes dS visible to all warps.
#include "attention/backward/common/key_state.hpp"
#include "attention/backward/common/query_sums.hpp"
#include "attention/backward/common/sink_gradient.hpp"
#include "attention/backward/cooperative/kernels.hpp"
#include "tile/copy/register_image.hpp"
#include "tile/pipeline/roles.hpp"
#include "tile/pipeline/staged_loop.hpp"

namespace attnjit::attention {
namespace {

struct KeysMemory {
  KeysMemory(const Variant& variant, const Tiling& tiling) : buffers(layout, variant, tiling, options_for(tiling)) {}

  static KeyBuffers::Options options_for(const Tiling& tiling) {
    KeyBuffers::Options options = KeyBuffers::Options::least_for(tiling);
    options.holds_values = !tiling.uses(Switch::values_in_registers);
    return options;
  }

  tile::SharedLayout layout;
  KeyBuffers::Declaration buffers;
};

class CooperativeKeys {
 public:
  CooperativeKeys(const KernelContext& context, const BackwardPass& pass)
      : builder_(context.builder),
        pass_(pass),
        has_one_tile_(context.flag("has_one_tile", pass.has_one_tile)),
        team_{&builder_, builder_.warp(), context.tiling.warps, tile::MatrixUnit::warp},
        tiles_(context, pass, Grid::one_per_tile),
        buffers_(context, KeysMemory(context.variant, context.tiling).buffers),
        state_(tiles_, buffers_, team_, handover(builder_)),
        owned_{{{context, TensorId::k}, {context, TensorId::v}}},
        streamed_{{{context, TensorId::q}, {context, TensorId::dout}}} {}

  void emit() const {
    tiles_.for_each_tile([&](const KeyTile& tile) {
      state_.reset();
      const QueryWalk walk(tiles_, tile);
      builder_.when(walk.steps() > 0, [&] { walk_queries(tile, walk); });
      state_.store(tile);
    });
  }

 private:
  // One buffer for P is enough, because the barrier at the top of the next step frees it again.
  static Handover handover(ir::Builder& builder) {
    const tile::Gate gate(builder);
    return {.send =
                [gate](const Handover::UseStage& write) {
                  write(0);
                  gate.open();
                },
            .receive =
                [gate](const Handover::UseStage& read) {
                  gate.pass();
                  read(0);
                }};
  }

  void walk_queries(const KeyTile& tile, const QueryWalk& walk) const {
    const Tiling& tiling = tiles_.context.tiling;
    const bool fused = !tiling.uses(Switch::split);
    builder_.comment("Load K and V, and the first queries");
    for (int product = 0; product < (tiling.uses(Switch::values_in_registers) ? 1 : 2); ++product)
      start_load(team_, buffers_.owned(0, product), owned_[product][tile.kv_head], tile.first_key);
    std::optional<tile::RegisterTile> values;
    if (tiling.uses(Switch::values_in_registers)) {
      const tile::SharedTile shape = buffers_.owned(0, 0);
      values.emplace(team_, operand_layout(team_, shape.extent(), shape.dtype()), shape.dtype());
      load(*values, owned_[KeyBuffers::gradient_product][tile.kv_head], tile.first_key);
    }
    const QueryWalk ahead(tiles_, tile);
    const Variable previous_head(builder_, Value(0));
    const Variable previous_block(builder_, Value(0));
    const auto finish_previous = [&](const Value& step) {
      add_query_gradient({tile.kv_head.sequence, previous_head}, previous_block, step);
    };
    tile::staged_loop(
        builder_, walk.steps(), tiling.stages,
        [&](const Value&, const Value& stage, tile::HeldChunks* held) { load_queries(ahead, stage, held); },
        [&](const Value& index, const Value& stage) {
          if (fused) builder_.when(index > 0, [&] { finish_previous(index - 1); });
          const KeyStep step{tile, walk.head(), walk.block(), 0, stage, values};
          state_.compute_score_gradients(step);
          if (fused) builder_.when(state_.holds_score_gradients(), [&] { state_.publish(index & 1); });
          state_.accumulate(step);
          previous_head.set(step.head.index);
          previous_block.set(step.queries.index);
          walk.advance();
        });
    if (!fused) return;
    builder_.sync_block();
    finish_previous(walk.steps() - 1);
  }

  void load_queries(const QueryWalk& walk, const Value& stage, tile::HeldChunks* held) const {
    const Head head = walk.head();
    const Block block = walk.block();
    for (const int product : {0, 1})
      start_load(team_, buffers_.streamed(stage, product), streamed_[product][head], block.first_row, held);
    if (pass_.design.single_tile) {
      compute_statistics(head, block.first_row, buffers_.statistics(stage));
    } else {
      start_load(team_, buffers_.statistics(stage),
                 tiles_.query_blocks.statistics(tiles_.query_blocks.id(head, block.index)),
                 QueryBlocks::statistics_bytes(tiles_.query_blocks.rows()));
    }
    walk.advance();
  }

  void compute_statistics(const Head& head, const Value& first_query, const ir::SharedAddress& to) const {
    const KernelContext& context = tiles_.context;
    QueryStatistics(context, pass_)
        .compute_block(team_, head, first_query, [&](const Value& row, const Statistics& computed) {
          for (const Statistics::Field field : Statistics::fields)
            builder_.store_shared(to + (row * 4 + Statistics::offset(field, context.tiling.block_m)),
                                  {computed.*field});
          builder_.when(has_one_tile_, [&] { store_sink_term(context, pass_, head, first_query + row, computed); });
        });
  }

  void add_query_gradient(const Head& head, const Value& block, const Value& step) const {
    const QueryBlocks& blocks = tiles_.query_blocks;
    const tile::RegisterTile gradient = state_.start_query_gradient(0, step & 1);
    builder_.when(
        has_one_tile_, [&] { store_query_sums(tiles_.context, head, block * blocks.rows(), gradient); },
        [&] {
          add_registers_atomically(blocks.sums(blocks.id(head, block)), convert(gradient, pass_.design.query_sum_type));
        });
  }

  ir::Builder& builder_;
  const BackwardPass& pass_;
  Value has_one_tile_;
  tile::Team team_;
  KeyTiles tiles_;
  KeyBuffers buffers_;
  KeyState state_;
  std::array<StridedTensor, 2> owned_;
  std::array<StridedTensor, 2> streamed_;
};

}  // namespace

int cooperative_keys_bytes(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& /*target*/) {
  return KeysMemory(variant, tiling).layout.budget();
}

void build_cooperative_keys(const BackwardPass& pass) {
  CooperativeKeys(pass.add_kernel("keys", pass.tiling.warps), pass).emit();
}

}  // namespace attnjit::attention
