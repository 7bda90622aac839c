// Where each sequence's queries and keys are: dense, packed, paged, or cut short by a length.
//
// A packed tensor may have rows before its first sequence and after its last. Each lot gets a slot, like a sequence,
// in which nothing is read and everything is written. Lengths from device memory are clamped to their tensors.
#pragma once

#include <span>

#include "attention/addressing/arguments.hpp"

namespace attnjit::attention {

/// Returns the tensor that packs this side.
inline TensorId boundaries_of(Side side) {
  return side == Side::queries ? TensorId::cu_seqlens_q : TensorId::cu_seqlens_k;
}
inline bool is_packed(const Variant& variant, Side side) { return variant.has(boundaries_of(side)); }

struct Sizes {
  Value batch;
  Value slots;
  Value heads;
  Value kv_heads;
  /// The rows that the tensors have: for each sequence, or in all if packed. Paged keys are those that the table has
  /// room for.
  Value queries;
  Value keys;
  /// Query heads for each KV head.
  Value group;

  /// As values of the recipe, and as parameters of a kernel.
  static Sizes on_host(ir::ProgramBuilder& program, const Variant& variant);
  static Sizes in_kernel(const KernelContext& context);

  Value rows(Side side) const { return side == Side::queries ? queries : keys; }
  /// Of one head, in all sequences.
  Value all_queries(const Variant& variant) const {
    return widen(queries) * (is_packed(variant, Side::queries) ? 1 : batch);
  }
};

struct Rows {
  Value first = 0;
  /// How many are read, and how many the outputs have.
  Value count;
  Value extent;
};

struct Sequence {
  /// Its slot, and what was read from memory for it.
  std::vector<Value> words;
  Value batch;
  /// False for the rows outside all sequences.
  Value is_real;
  Rows queries;
  Rows keys;
  /// A query's position, less its row.
  Value diagonal;

  Value slot() const { return words[0]; }
  /// Where its queries start among `Sizes::all_queries`.
  Value first_of_all_queries(const Variant& variant) const {
    return is_packed(variant, Side::queries) ? widen(queries.first) : widen(batch) * queries.extent;
  }
  const Rows& rows(Side side) const { return side == Side::queries ? queries : keys; }
};

/// One head of one sequence; or several from that one on, whose rows then alternate.
struct Head {
  Sequence sequence;
  Value index;
  int together = 1;
  /// How many of those exist.
  Value count = 1;

  // For a row of such a matrix.
  Value query_in(const Value& row) const { return row / together; }
  Value has_head_in(const Value& row) const { return together == 1 ? true : row % together < count; }
  Head head_in(const Value& row) const { return {sequence, index + min(row % together, count - 1)}; }
};

class Sequences {
 public:
  explicit Sequences(const KernelContext& context) : context(context), sizes(Sizes::in_kernel(context)) {}

  // For whole warps, which must agree on the argument.
  Sequence in_slot(const Value& slot) const;
  Sequence in_batch(const Value& batch) const { return in_slot(batch + spare_slots(context.variant) / 2); }
  /// For lanes that each ask about another slot.
  Sequence in_lane_slot(const Value& slot) const { return from_words(read_words(slot)); }

  /// Takes a sequence's `words` from the start of these.
  Sequence from_words(std::span<const Value> words) const;
  static int word_count(const Variant& variant);

  static int spare_slots(const Variant& variant);

  KernelContext context;
  Sizes sizes;

 private:
  std::vector<Value> read_words(const Value& slot) const;
};

/// Numbers the tiles that cut up one side of all sequences. If it is packed, some numbers go unused.
class TileNumbers {
 public:
  TileNumbers(const Variant& variant, const Sizes& sizes, Side side, int tile_rows);

  /// For one head.
  Value count() const { return count_; }
  Value operator()(const Head& head, const Value& tile) const;

 private:
  bool packed_;
  Side side_;
  int tile_rows_;
  Value per_sequence_;
  Value count_;
};

}  // namespace attnjit::attention
