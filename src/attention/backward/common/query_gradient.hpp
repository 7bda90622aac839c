// What the split backward does with a tile of queries, apart from how a schedule feeds it.
//
// As in forward, a thread block takes a tile of queries and walks their keys, so each row of dQ is summed by one warp
// in a fixed order.
#pragma once

#include "attention/backward/common/score_gradient.hpp"
#include "attention/backward/common/wide_operand.hpp"
#include "attention/queries/query_tiles.hpp"

namespace attnjit::attention {

/// Shrinks a family's preferred tiling for dQ until its `bytes` of shared memory fit the target. It gives up keys
/// first, then warps, and then stages. The user's schedule has no say here, since it tiles only the kernel for dK and
/// dV.
Tiling fit_query_tiling(Tiling tiling, int fewest_warps, const ir::TargetInfo& target,
                        const std::function<int(const Tiling&)>& bytes);

/// The registers of one tile of queries, from its first block of keys until its dQ is stored.
class QueryGradient {
 public:
  struct Outputs {
    Outputs(const KernelContext& context, const BackwardPass& pass)
        : pass(pass), statistics(context, pass), dq(context, TensorId::dq, Access::write) {}

    const BackwardPass& pass;
    QueryStatistics statistics;
    StridedTensor dq;
  };

  QueryGradient(const KernelContext& context, const Features& features, const Outputs& outputs, const tile::Team& team,
                const QueryTile& tile);

  // A step calls these three in order.
  void start_scores(const WideOperand& queries, const tile::SharedTile& keys) const;
  void start_weight_gradients(const WideOperand& dout, const tile::SharedTile& values) const;
  /// A block's P after dropout, and its dS without the uniform part of the slope.
  struct Factors {
    tile::RegisterTile weights, score_gradients;
  };
  /// Computes dS for one block of keys, and starts dQ += dS·K, which is still running when this returns.
  /// `release_values` is called once V has been read.
  Factors accumulate(const tile::SharedTile& keys, const Block& place, const std::optional<tile::SharedTile>& bias,
                     const ir::Body& release_values) const;

  /// Returns the registers of S if `product` is 0, and those of dP if it is 1.
  const tile::RegisterTile& result_of(int product) const { return product == 0 ? weights_ : gradient_; }

  void store() const;

 private:
  std::vector<Statistics> prepare() const;

  const KernelContext& context_;
  const Features& features_;
  const Outputs& outputs_;
  QueryTile tile_;
  tile::RegisterTile sum_, weights_, gradient_;
  BlockStatistics rows_;
};

}  // namespace attnjit::attention
