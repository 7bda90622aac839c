// The shared memory of a kernel that owns tiles of keys.
#pragma once

#include "attention/addressing/arguments.hpp"
#include "attention/scores/staged_bias.hpp"

namespace attnjit::attention {

class KeyBuffers {
 public:
  struct Plan {
    Plan(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

    int owned_stages;
    /// K and V, or K alone.
    int owned_sides;
    /// For dSᵀ on its way to dQ, and for P on its way between paired warps; 0 if there is no such thing.
    int gradient_stages;
    int weight_stages;
    int bytes;
  };

  /// K goes with Q in one product and V with dO in the other. A side of 0 picks the first two, and 1 the others.
  static constexpr int score_side = 0;
  static constexpr int gradient_side = 1;

  explicit KeyBuffers(const KernelContext& context);

  tile::SharedTile owned(const Value& stage, const Value& side) const { return owned_.stage(2 * stage + side); }
  tile::SharedTile streamed(const Value& stage, const Value& side) const { return streamed_.stage(2 * stage + side); }
  ir::SharedAddress statistics(const Value& stage) const;
  tile::SharedTile score_gradients(const Value& stage) const;
  ir::SharedAddress weights(const Value& stage) const;

  Plan plan;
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
