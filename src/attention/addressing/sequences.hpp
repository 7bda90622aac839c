// Where each sequence's queries and keys are: dense, packed, paged, or cut short by a length.
//
// Kernels number the sequences by slots. A packed tensor may have rows before its first sequence and after its last,
// and each of those two runs gets a spare slot. In a spare slot no input is read, but the outputs are still written,
// which clears them. Lengths that are read from device memory are clamped to their tensors.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "attention/addressing/arguments.hpp"
#include "attention/addressing/divisor.hpp"

namespace attnjit::attention {

/// Returns the tensor that says where this side's packed sequences start.
inline TensorId boundaries_of(Side side) {
  return side == Side::queries ? TensorId::cu_seqlens_q : TensorId::cu_seqlens_k;
}
inline bool is_packed(const Variant& variant, Side side) { return variant.has(boundaries_of(side)); }
/// Returns whether only the device knows how many queries each sequence has.
inline bool has_ragged_queries(const Variant& variant) {
  return is_packed(variant, Side::queries) || variant.has(TensorId::seqlens_q);
}

struct Sizes {
  Value batch;
  Value slots;
  Value heads;
  Value kv_heads;
  /// The rows that the tensors have for each sequence, or in all if they are packed. For paged keys, this is how many
  /// the page table has room for.
  Value queries;
  Value keys;
  /// The number of query heads for each KV head.
  Value group;

  /// `on_host` gives the sizes as values of the recipe, and `in_kernel` as parameters of a kernel.
  static Sizes on_host(ir::ProgramBuilder& program, const Variant& variant);
  static Sizes in_kernel(const KernelContext& context);

  Value rows(Side side) const { return side == Side::queries ? queries : keys; }
  /// Returns the number of queries that one head has in all sequences together.
  Value all_queries(const Variant& variant) const {
    return widen(queries) * (is_packed(variant, Side::queries) ? 1 : batch);
  }
};

struct Rows {
  /// The sequence's first row in its tensor, after any padding. Paged keys count it within their own pages.
  Value first = 0;
  /// `count` rows of the inputs are read, and `extent` rows of the outputs are written. The extent is the larger in a
  /// spare slot, or where a length leaves some rows unused.
  Value count;
  Value extent;
};

struct Sequence {
  /// The sequence's slot, and then the starts and lengths that were read from memory for it. Another warp can rebuild
  /// the sequence from these.
  std::vector<Value> words;
  Value batch;
  /// False for a spare slot, which stands for packed rows outside all sequences.
  Value is_real;
  Rows queries;
  Rows keys;
  /// Adding this to a query's row gives its position among the keys.
  Value diagonal;

  Value slot() const { return words[0]; }
  /// Returns the index of the sequence's first query among the `Sizes::all_queries` of a head.
  Value first_of_all_queries(const Variant& variant) const {
    return is_packed(variant, Side::queries) ? widen(queries.first) : widen(batch) * queries.extent;
  }
  const Rows& rows(Side side) const { return side == Side::queries ? queries : keys; }
};

/// The keys that one query has chosen. A tile walks the list's places as it otherwise walks the keys.
struct KeyList {
  Value places;
  /// Loads the entry that covers a place.
  std::function<Value(const Value& place)> entry_at;
  /// Returns the key at a place, given its entry. Where the list names none, it returns the sequence's number of keys.
  std::function<Value(const Value& place, const Value& entry)> key_of;

  Value key_at(const Value& place) const { return key_of(place, entry_at(place)); }
};

/// One head of one sequence, or `together` consecutive heads that share a tile. The rows of such heads alternate: row r
/// is query `r / together` of head `index + r % together`.
struct Head {
  Sequence sequence;
  Value index;
  Divisor together = 1;
  /// How many of those heads exist. If that is less than `together`, the tile has rows that belong to no head.
  Value count = 1;
  /// If `together` doesn't divide a tile's rows, a tile can start among the heads of a query. This many of that query's
  /// rows then come before the tile.
  Value phase = 0;
  /// This is set if the tile's query has chosen its keys. The rows of k and v are then the places of this list.
  std::optional<KeyList> list{};

  Value key_at(const Value& place) const { return list ? list->key_at(place) : place; }
  bool is_single() const { return together.value().is(1); }
  bool is_full() const { return count.operand() == together.value().operand(); }

  // These three say which query and which head a row of the tile belongs to. The query counts from the tile's first.
  Value query_in(const Value& row) const { return together.quotient(row + phase); }
  Value has_head_in(const Value& row) const { return is_full() ? true : together.remainder(row + phase) < count; }
  Head head_in(const Value& row) const {
    const Value member = together.remainder(row + phase);
    return {sequence, index + (is_full() ? member : min(member, count - 1))};
  }
};

class Sequences {
 public:
  explicit Sequences(const KernelContext& context) : context(context), sizes(Sizes::in_kernel(context)) {}

  // These two read a sequence for a whole warp, whose lanes must agree on the argument.
  Sequence in_slot(const Value& slot) const;
  Sequence in_batch(const Value& batch) const { return in_slot(batch + spare_slots(context.variant) / 2); }
  /// Reads a different sequence in each lane.
  Sequence in_lane_slot(const Value& slot) const { return from_words(read_words(slot)); }

  /// Rebuilds a sequence from its `words`, which are the first `word_count` of these.
  Sequence from_words(std::span<const Value> words) const;
  static int word_count(const Variant& variant);

  static int spare_slots(const Variant& variant);

  KernelContext context;
  Sizes sizes;

 private:
  std::vector<Value> read_words(const Value& slot) const;
};

/// Gives each tile of one side a number that is unique over all heads and sequences. If that side is packed, some
/// numbers go unused.
class TileNumbers {
 public:
  TileNumbers(const Variant& variant, const Sizes& sizes, Side side, int tile_rows);

  /// Returns how many numbers each head takes.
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
