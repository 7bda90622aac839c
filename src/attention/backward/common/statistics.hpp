// The numbers that backward needs of each query, and their place in the workspace.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/scores/log_sum.hpp"

namespace attnjit::attention {

/// A query's weights are `exp2(logit · log2(e) + bias)`, where the bias is `-lse · log2(e)`. That is too inexact for a
/// row whose lse is large, which is called coarse. A coarse row has a bias of 0, and its lse and residual are
/// subtracted from its logits first.
struct Statistics {
  Value bias;
  /// The dot product of the query's rows of o and do, minus its dlse.
  Value delta;
  /// The two parts of a coarse row's log-sum. Both are 0 for any other row.
  Value lse;
  Value residual;

  /// In the workspace, a block of queries has one array for each of these fields, in this order.
  static constexpr std::array fields{&Statistics::bias, &Statistics::delta, &Statistics::lse, &Statistics::residual};
  using Field = Value Statistics::*;
  /// Returns the offset in bytes of a field's array, within a block of this many queries.
  static int offset(Field field, int rows);

  /// Returns statistics that make every weight of a row zero, so that the row needs no mask.
  static Statistics weightless();

  /// Returns the logit `score · factor`, minus the row's log-sum if the row is coarse.
  Value shift(const Value& score, const Value& factor) const;
};

class QueryStatistics {
 public:
  QueryStatistics(const KernelContext& context, const BackwardPass& pass);

  /// The numbers that the call's tensors hold for one query.
  struct Given {
    Value exists;
    Value lse;
    Value residual;
    Value dlse;
  };
  /// Loads a query's numbers. None of the loads depends on another, so they can all be started long before `compute`.
  Given read(const Head& head, const Value& query) const;
  /// Works out a query's statistics. `product` is the dot product of its rows of o and do.
  Statistics compute(const Given& given, const Value& product) const;
  /// Has a team work out the statistics of a block of queries. `use` gets each row of the block, in one lane.
  void compute_block(const tile::Team& team, const Head& head, const Value& first_query,
                     const std::function<void(const Value& row, const Statistics&)>& use) const;
  /// Writes a query's statistics to the workspace. Every row of a block must be stored, even those past the last query.
  void store(const Head& head, const Value& query, const Statistics& row) const;
  /// Loads the statistics of the queries that this lane has a share of, in a tile with a row for each.
  std::vector<Statistics> load(const tile::RegisterTile& like, const Head& head, const Value& first_query) const;

 private:
  Statistics load(const Head& head, const Value& query) const;
  Value place(const Head& head, const Value& query) const;

  KernelContext context_;
  const BackwardPass& pass_;
  QueryBlocks blocks_;
  LseTensors forward_;
  RowTensor dlse_;
};

}  // namespace attnjit::attention
