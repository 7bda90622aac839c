// Merging the partial results of one row, whichever way the combining kernel has found it.
#pragma once

#include "attention/splits/partial_results.hpp"

namespace attnjit::attention {

/// One row of the output, and where its partial results are.
struct CutRow {
  Value batch;
  Value head;
  /// The row's index in o, which for packed queries counts from the first sequence.
  Value query;
  /// The first partial result's row in the workspace, the distance to the next, and how many there are.
  Value place;
  Value stride;
  Value splits;
};

/// A thread takes a piece of `columns` columns of a row, which is a multiple of four, and loads `in_flight` splits of
/// it at a time.
struct Combiner {
  /// The most lanes that can share out the splits of one piece.
  static constexpr int most_sharing = 8;

  int pieces() const { return context.variant.value_width / columns; }
  /// Writes one piece of a row, if it is `wanted`. The lanes that share it are 2^`bits` neighbours. A row's segments
  /// can't be shared out, since they must be folded in one by one, exactly as a single thread block would.
  void combine(const CutRow& row, const Value& piece, const Value& bits, const Value& wanted) const;

  const KernelContext& context;
  const PartialResults& partials;
  int columns;
  int in_flight;
};

}  // namespace attnjit::attention
