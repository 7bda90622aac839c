// What forward does with a tile of queries, apart from how a schedule feeds and overlaps the two matmuls.
#pragma once

#include "attention/softmax.hpp"
#include "attention/visibility.hpp"
#include "attention/work_order.hpp"

namespace attnjit::attention {

struct QueryTile {
  Head head;
  Value kv_head_index;
  Value first_query;

  Head kv_head() const { return {head.batch, kv_head_index}; }
};

/// The arguments and features that every warp of a forward kernel shares.
class ForwardProblem {
 public:
  ForwardProblem(const KernelContext& context, Blocks blocks);

  void for_each_tile(const std::function<void(const QueryTile&)>& body) const;
  KeyBlocks key_blocks(const QueryTile& tile) const;

  KernelContext context;
  Sizes sizes;
  ScoreFunction score_function;
  Visibility visibility;
  RowTensor lse;

 private:
  WorkOrder order_;
};

/// The registers of the warps that compute.
class ForwardState {
 public:
  ForwardState(const ForwardProblem& problem, const tile::Team& team);

  /// Turns q·k, in `scores`, into masked scores.
  void prepare_scores(const QueryTile& tile, const Value& first_key) const;

  /// Writes lse, and returns the normalised output in its final type.
  tile::RegisterTile finish(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const;

  /// An estimate of the registers that a thread needs.
  static int registers(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

  static constexpr tile::Axis query_axis = tile::Axis::row;

  tile::RegisterTile scores;
  tile::RegisterTile output;
  OnlineSoftmax softmax;

 private:
  const ForwardProblem& problem_;
};

}  // namespace attnjit::attention
