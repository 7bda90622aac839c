// What backward does with a tile of keys, apart from how a schedule feeds it.
//
// It computes Sᵀ and dPᵀ, with a row for each key, so that Pᵀ and dSᵀ go into dV and dK straight from registers.
// Where dK and dV together would not fit a thread, the warps are paired: the first half computes Sᵀ and keeps dV, and
// hands P to the second half, which computes dPᵀ and keeps dK. Both halves run the same two matmuls on other operands.
#pragma once

#include "attention/backward/common/key_buffers.hpp"
#include "attention/backward/common/key_results.hpp"
#include "attention/backward/common/staged_statistics.hpp"
#include "attention/backward/common/wide_operand.hpp"

namespace attnjit::attention {

/// How P gets from one half of paired warps to the other. `send` calls its argument once a stage of
/// `KeyBuffers::weights` may be written, and `receive` once a stage may be read. Each passes that stage's number.
struct Handover {
  using UseStage = std::function<void(const Value& stage)>;

  std::function<void(const UseStage&)> send;
  std::function<void(const UseStage&)> receive;
};

/// One step of a tile of keys: the block of queries that it meets, and the stages of shared memory that hold the two.
struct KeyStep {
  const KeyTile& tile;
  Head head;
  Block queries;
  Value owned_stage;
  Value stage;
  /// The tile of V, if it is kept in registers and not in shared memory.
  std::optional<tile::RegisterTile> values{};
  /// What `KeyState::hold` gave for the tile.
  std::optional<tile::RegisterTile> held{};
};

class KeyState {
 public:
  KeyState(const KeyTiles& tiles, const KeyBuffers& buffers, const tile::Team& all, Handover handover);

  void reset() const;
  /// Loads the first columns of K in the paired warps that compute the scores, and those of V in the others.
  std::optional<tile::RegisterTile> hold(const KeyTile& tile, int columns) const;

  // Each step calls these two in order. The first computes Pᵀ and dSᵀ, and the second adds to dK (and to dV, in paired
  // warps). The last matmul of each is still running when it returns.
  void compute_score_gradients(const KeyStep& step) const;
  void accumulate(const KeyStep& step) const;
  /// Returns how many matmuls `accumulate` starts.
  int accumulating_matmuls() const { return held_weights_ ? 2 : 1; }

  /// Writes dSᵀ to shared memory for `start_query_gradient`. Call it between `compute_score_gradients` and
  /// `accumulate`, in the warps for which `holds_score_gradients` is true.
  void publish(const Value& gradient_stage) const;
  Value holds_score_gradients() const { return paired_ ? product_ == KeyBuffers::gradient_product : Value(true); }

  /// Starts the matmul for this tile's share of a block's dQ. All warps take part.
  tile::RegisterTile start_query_gradient(const Value& owned_stage, const Value& gradient_stage) const;

  void store(const KeyTile& tile) const;

  /// Estimates the registers that a thread needs. A kernel that `holds_values` keeps V in them.
  static int registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target, bool holds_values);

 private:
  void compute_unpaired(const KeyStep& step) const;
  void add_to_values(const tile::RegisterTile& weights, const KeyStep& step) const;
  void compute_paired(const KeyStep& step) const;
  tile::RegisterTile start_product(const KeyStep& step, const Value& product, int exponentials = 0) const;
  ScoreBlock block(const tile::RegisterTile& tile, const KeyStep& step) const;
  StagedStatistics statistics(const KeyStep& step) const;
  /// Returns Pᵀ for the matmul with dO, and leaves in `scores` the factor that turns dPᵀ - delta into dSᵀ.
  tile::RegisterTile to_weights(const ScoreBlock& scores, const KeyStep& step, const Value& coarse) const;
  void subtract_deltas(const tile::RegisterTile& gradient, const KeyStep& step) const;
  /// Returns the columns of Q or dO that belong to this tile's slice of dK and dV.
  tile::SharedTile streamed_slice(const KeyStep& step, const Value& product) const;

  const KeyTiles& tiles_;
  const KernelContext& context_;
  const KeyBuffers& buffers_;
  Handover handover_;
  bool paired_;
  tile::Team all_;
  /// `team_` is the warps that share one tile. If warps are paired it is one half of them, and the next field says
  /// which of a step's two products that half computes.
  tile::Team team_;
  Value product_;
  /// The left operand of the matmul in `accumulate`. It is dSᵀ, except in the paired warps that compute the scores,
  /// where it is Pᵀ.
  tile::RegisterTile factor_;
  /// With wgmma, Pᵀ waits here, and dV is added to only after dK. Starting dV sooner takes more registers, and is
  /// slower.
  std::optional<tile::RegisterTile> held_weights_;
  /// A paired warp keeps only one of these two, so they are then the same registers.
  tile::RegisterTile dk_;
  tile::RegisterTile dv_;
  KeyResults results_;
};

}  // namespace attnjit::attention
