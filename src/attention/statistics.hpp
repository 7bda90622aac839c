// The two numbers that backward needs of each query, and their place in the workspace.
#pragma once

#include "attention/backward_pass.hpp"
#include "attention/tensors.hpp"

namespace attnjit::attention {

struct Statistics {
  /// Turns its scores into exponents of P.
  Value bias;
  Value delta;

  /// Those of a row that gets no weights, and so needs no mask.
  static Statistics weightless();
};

class QueryStatistics {
 public:
  QueryStatistics(const KernelContext& context, const BackwardPass& pass);

  /// `product` is that of the query's rows of o and do.
  Statistics compute(const Head& head, const Value& query, const Value& product) const;
  /// Each row of a block needs it, past the last query too.
  void store(const Head& head, const Value& query, const Statistics& row) const;
  Statistics load(const Head& head, const Value& query) const;

 private:
  Value place(const Head& head, const Value& query) const;

  KernelContext context_;
  const BackwardPass& pass_;
  QueryBlocks blocks_;
  RowTensor lse_, dlse_;
};

}  // namespace attnjit::attention
