// The numbers that backward needs of each query, and their place in the workspace.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/scores/log_sum.hpp"

namespace attnjit::attention {

/// A query's weights are `exp2(logit · log2(e) + bias)`. That is too inexact where lse is large, which is called
/// coarse. A coarse row has a bias of 0, and its logits are shifted by the two parts of its log-sum first.
struct Statistics {
  Value bias;
  /// The dot product of the query's rows of o and do, less dlse.
  Value delta;
  /// Both are 0 unless the row is coarse.
  Value lse;
  Value residual;

  /// Each has an array of its own in a block of the workspace, in this order.
  static constexpr std::array fields{&Statistics::bias, &Statistics::delta, &Statistics::lse, &Statistics::residual};
  using Field = Value Statistics::*;
  /// Where a field's array starts in a block of this many queries, in bytes.
  static int offset(Field field, int rows);

  /// Those of a row that gets no weights, and so needs no mask.
  static Statistics weightless();

  /// The logit `score · factor`, less the row's log-sum if it is coarse.
  Value shift(const Value& score, const Value& factor) const;
};

class QueryStatistics {
 public:
  QueryStatistics(const KernelContext& context, const BackwardPass& pass);

  /// What the call says of one query.
  struct Given {
    Value exists;
    Value lse;
    Value residual;
    Value dlse;
  };
  /// No load waits for another, so they can all be started long before `compute`.
  Given read(const Head& head, const Value& query) const;
  /// `product` is that of the query's rows of o and do.
  Statistics compute(const Given& given, const Value& product) const;
  /// Each row of a block must be stored, past the last query too.
  void store(const Head& head, const Value& query, const Statistics& row) const;
  Statistics load(const Head& head, const Value& query) const;

 private:
  Value place(const Head& head, const Value& query) const;

  KernelContext context_;
  const BackwardPass& pass_;
  QueryBlocks blocks_;
  LseTensors forward_;
  RowTensor dlse_;
};

}  // namespace attnjit::attention
