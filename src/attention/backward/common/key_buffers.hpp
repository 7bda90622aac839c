// The shared memory of a kernel that owns tiles of keys.
#pragma once

#include "attention/addressing/arguments.hpp"
#include "attention/scores/staged_bias.hpp"

namespace attnjit::attention {

class KeyBuffers {
 public:
  /// How many stages each buffer has, where the tiling doesn't say.
  struct Options {
    /// The number of stages for the tile's own K and V. If `holds_values` is false, V is in registers and the stages
    /// hold only K.
    int owned_stages = 1;
    bool holds_values = true;
    /// The stages that carry dSᵀ to the matmul for dQ, and those that carry P between paired warps. Each count is 0 if
    /// the tiling has no such hand-over.
    int gradient_stages = 0;
    int weight_stages = 0;
    /// When warpgroups share out the columns of dQ, each needs its columns of K to start at a slab.
    int key_column_groups = 1;
    bool may_stage_bias = false;
    /// This many of the first columns of K and V are in registers, and not in their stages.
    int held_columns = 0;

    /// Returns the fewest stages that a tiling needs.
    static Options least_for(const Tiling& tiling) {
      return {.gradient_stages = tiling.uses(Switch::split) ? 0 : 2,
              .weight_stages = tiling.uses(Switch::paired_warps) ? 1 : 0};
    }
  };

  struct Declaration {
    Declaration(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling, const Options& options);

    Options options;
    StagedBias::Buffer bias;
    tile::SharedTile::Buffer owned, streamed, score_gradients;
    tile::SharedSlot weights, statistics;
  };

  /// A step has two products. That for the scores takes K and Q, and that for their gradients takes V and dO.
  static constexpr int score_product = 0;
  static constexpr int gradient_product = 1;

  KeyBuffers(const KernelContext& context, const Declaration& declared);

  /// Returns K or V, which stay for the whole tile.
  tile::SharedTile owned(const Value& stage, const Value& product) const { return owned_.stage(2 * stage + product); }
  /// Returns Q or dO, which change at each step.
  tile::SharedTile streamed(const Value& stage, const Value& product) const {
    return streamed_.stage(2 * stage + product);
  }
  ir::SharedAddress statistics(const Value& stage) const;
  tile::SharedTile score_gradients(const Value& stage) const;
  ir::SharedAddress weights(const Value& stage) const;

  StagedBias bias;

 private:
  tile::Offset score_extent_;
  tile::SharedTile owned_;
  tile::SharedTile streamed_;
  tile::SharedTile score_gradients_;
  ir::SharedAddress weights_;
  ir::SharedAddress statistics_;
};

}  // namespace attnjit::attention
