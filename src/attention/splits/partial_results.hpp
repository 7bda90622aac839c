// The workspace for the results of thread blocks that each take only a share of a tile's keys.
//
// It is a list of rows. Each has a normalised float32 output, and a log-sum for each slice of that. The rows of one
// share of a sequence go head by head, and those of its next share follow.
#pragma once

#include "attention/scores/weighted_sum.hpp"

namespace attnjit::attention {

class PartialResults {
 public:
  /// Reserves `rows` rows, which is a value of the recipe.
  PartialResults(const KernelContext& context, const Value& rows);

  /// Returns the same results for the use of another kernel of the program.
  PartialResults in(const KernelContext& context) const { return {context, outputs_, lses_}; }

  /// Returns the distance in rows from one head of a sequence to the next. A planned sequence has rows of its own, and
  /// otherwise all sequences' queries lie side by side.
  Value pitch(const Sequence& sequence) const;
  /// Returns the row of a query, in the share whose first head's first query is at `place`.
  Value row(const Value& place, const Head& head, const Value& query) const {
    return place + head.index * pitch(head.sequence) + query;
  }

  /// Returns the outputs of one head, or of the heads that share a tile.
  tile::GlobalMatrix output(const Value& place, const Head& head) const;
  void store_lse(const Value& row, const Value& column, const LogSum& lse, const Value& condition) const;
  /// Where the condition is false, these two give the result of a share that saw no key.
  LogSum load_lse(const Value& row, const Value& column, const Value& condition) const;
  Partial load(const Value& row, const Value& column, int columns, const Value& condition) const;

 private:
  PartialResults(KernelContext context, const Value& outputs, const Value& lses)
      : context_(std::move(context)), outputs_(outputs), lses_(lses) {}

  Value output_address(const Value& row) const;
  Value lse_address(const Value& row, const Value& column) const;

  KernelContext context_;
  // These two addresses are values of the recipe.
  Value outputs_;
  Value lses_;
};

}  // namespace attnjit::attention
