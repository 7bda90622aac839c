// When the specialised forward measures its scores, and how its softmax overlaps the product that is still running.
#pragma once

#include "attention/forward/common/forward_state.hpp"
#include "attention/forward/specialised/turns.hpp"

namespace attnjit::attention {

class SoftmaxPolicy {
 public:
  /// Each block's weights end up in `weights`, as the left operand of P·V. `finish_product` waits for the P·V of the
  /// block before, which reads those registers until then.
  SoftmaxPolicy(const Tiling& tiling, const Variant& variant, const ForwardState& state,
                const tile::RegisterTile& weights, const Turns& turns, ir::Body finish_product);

  /// Returns whether the caller must have the softmax measure a block before passing it to `weigh`.
  bool needs_measuring() const { return !guesses_; }
  /// Weighs one of the `steps` blocks that follow a tile's first, and leaves no product running.
  void weigh(const ScoreBlock& block, const Correction& correction, const Value& step, const Value& steps) const;
  /// Settles the warp's debt for missed guesses. Call it after the `steps` blocks that follow a tile's first.
  void end_tile(const Value& steps) const;

 private:
  void weigh_measured(const ScoreBlock& block, const Correction& correction) const;
  void weigh_by_guessing(const ScoreBlock& block, const Correction& correction, const Value& step,
                         const Value& steps) const;

  ir::Builder& builder_;
  const ForwardState& state_;
  tile::RegisterTile weights_;
  const tile::PingPong& turns_;
  ir::Body finish_product_;
  bool guesses_;
  bool overlaps_;
  bool uneven_;
  /// The step of the current tile at which this warp will have paid for its missed guesses, and may guess again.
  Variable debt_;
};

}  // namespace attnjit::attention
