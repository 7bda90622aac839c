// When the specialised forward measures its scores, and how its softmax overlaps the product that is still running.
#pragma once

#include "attention/forward/common/forward_state.hpp"
#include "attention/forward/specialised/turns.hpp"

namespace attnjit::attention {

class SoftmaxPolicy {
 public:
  /// The P·V of the block before, which is still running when a block's scores are ready.
  struct Product {
    /// Waits for it.
    ir::Body finish;
    /// Emits something cheap that ptxas can't move that wait past. It would otherwise wait before all exponentials.
    ir::Body hold_back;
  };

  /// Each block's weights end up in `weights`, as the left operand of P·V, which reads them until it has finished.
  SoftmaxPolicy(const Tiling& tiling, const Variant& variant, const ForwardState& state,
                const tile::RegisterTile& weights, const Turns& turns, Product product);

  /// Does to a block's q·k what has to be done before `weigh`.
  void prepare(const ScoreBlock& block) const;
  /// Weighs one of the `steps` blocks that follow a tile's first, and leaves no product running.
  std::optional<ForwardState::Detour> weigh(const ScoreBlock& block, const Correction& correction, const Value& step,
                                            const Value& steps) const;
  /// Settles the warp's debt for missed guesses. Call it after the `steps` blocks that follow a tile's first.
  void end_tile(const Value& steps) const;

 private:
  OnlineSoftmax::Weights try_weights(const ScoreBlock& block) const;
  /// Makes a block's weights again after a miss.
  void repeat_step(const ScoreBlock& block, const Correction& correction, const Value& step) const;
  void weigh_measured(const ScoreBlock& block, const Correction& correction) const;
  ForwardState::Detour weigh_by_guessing(const ScoreBlock& block, const Correction& correction, const Value& step,
                                         const Value& steps) const;

  ir::Builder& builder_;
  const ForwardState& state_;
  tile::RegisterTile weights_;
  const tile::PingPong& turns_;
  Product product_;
  /// How many weights for each query a lane makes while the product is running, or 0 to leave that to ptxas.
  std::size_t early_weights_;
  bool guesses_;
  bool overlaps_;
  bool uneven_;
  /// The step of the current tile at which this warp will have paid for its missed guesses, and may guess again.
  Variable debt_;
};

}  // namespace attnjit::attention
