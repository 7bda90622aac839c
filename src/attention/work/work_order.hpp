// The order in which thread blocks take the tiles of all heads.
//
// The heads are cut into sections that have a tile or two for each multiprocessor. The tiles in flight then belong to
// few heads, and find their inputs in L2. Within a section, the tiles with the most work go first.
#pragma once

#include <functional>
#include <numeric>

#include "attention/addressing/sequences.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {

struct WorkItem {
  Head head;
  /// The tile's number within its head. Lower numbers are handed out first, so they should be the tiles with the most
  /// work.
  Value rank;
  /// A persistent thread block takes tiles in pairs, and this is 1 for the second of a pair. All thread blocks start
  /// their first tiles at about the same time, and end their second tiles at about the same time.
  Value is_second = 0;
  /// If the tile's keys are shared out among `splits` items, `split` says which of them this is, and `first_partial` is
  /// the row of the workspace at which the partial results of its sequence start.
  Value split = 0;
  Value splits = 1;
  Value first_partial = 0;
};

/// The size of the sections, where tiles are uneven.
struct Sections {
  int tiles_per_multiprocessor = 2;
  /// This is a value of the recipe.
  Value fewest_heads = 1;

  Value heads(const Value& multiprocessors, const Value& tiles_per_head) const {
    return max(tiles_per_multiprocessor * multiprocessors / tiles_per_head, fewest_heads);
  }
};

struct WorkShape {
  /// The side of the score matrix that the tiles cut up.
  Side side;
  int tile_rows = 0;
  /// The number of heads to work on in each sequence, as a value of the recipe. A caller can count each piece of a tile
  /// as a head.
  Value heads;
  /// True if a head's tiles differ in how much work they have.
  bool uneven = false;
  /// True if each query has a row for every head of its group, and the tiles cut up all those rows together.
  bool packs_groups = false;
  /// True if a tile may wait for those of lower rank in its head. It needs `Grid::drawing`, and no tile is then given
  /// to a thread block that isn't running yet.
  bool waits = false;
  /// The address of a counter that an earlier kernel has cleared, as a value of the recipe. With it, `Grid::drawing`
  /// needs no table unless the side is packed.
  std::optional<Value> counter{};
  Sections sections{};

  /// Returns the rows that tiles have to cover for this many queries or keys, and the number of those tiles.
  Value rows_for(const Sizes& sizes, const Value& count) const { return packs_groups ? count * sizes.group : count; }
  Value tiles_for(const Sizes& sizes, const Value& count) const { return ceil_div(rows_for(sizes, count), tile_rows); }
};

/// Returns a sequence's number of tiles for one head. On a side that isn't packed, a spare slot has no rows and so no
/// tiles.
inline Value tiles_of(const Sequences& sequences, const Sequence& sequence, const WorkShape& shape) {
  const Value has_rows = is_packed(sequences.context.variant, shape.side) ? true : sequence.is_real;
  return select(has_rows, shape.tiles_for(sequences.sizes, sequence.rows(shape.side).extent), 0);
}

/// Returns the most tiles that one head can have in all sequences together.
inline Value most_tiles(const Variant& variant, Sizes sizes, const WorkShape& shape) {
  sizes.queries = shape.rows_for(sizes, sizes.queries);
  return TileNumbers(variant, sizes, shape.side, shape.tile_rows).count();
}

/// Finds a tile from its place among those of a sequence. The sequence's `heads` are cut into sections of
/// `section_heads`, and within a section all heads' tiles of one rank come before those of the next.
inline WorkItem item_in_sections(const Sequence& sequence, const Value& index, const Value& tiles, const Value& heads,
                                 const Value& section_heads) {
  const Value first_head = index / (section_heads * tiles) * section_heads;
  const Value present = min(section_heads, heads - first_head);
  const Value in_section = index - first_head * tiles;
  return {.head = {sequence, first_head + in_section % present}, .rank = in_section / present};
}

// Returns a tile's first row. Tiles of queries count back from the last query, so that under a causal mask the tile
// that is partly empty is the one with the fewest keys. They start at multiples of 64 where they can, as the blocks of
// keys do. A ragged sequence has no rows to spare before it, so its tiles start at multiples of their own size, and in
// batch-invariant mode every sequence is cut that way.
inline Value first_row_of(const Variant& variant, Side side, int tile_rows, const WorkItem& item) {
  if (side == Side::keys) return item.rank * tile_rows;
  const int multiple = has_ragged_queries(variant) || variant.batch_invariant ? tile_rows : std::gcd(tile_rows, 64);
  return round_up(item.head.sequence.queries.extent, multiple) - (item.rank + 1) * tile_rows;
}

enum class Grid : std::uint8_t {
  one_per_tile,
  /// There is a thread block for each multiprocessor, which takes its tiles from a fixed list if the host can make one.
  persistent,
  /// There is a thread block for each multiprocessor, which always draws its tiles with a counter in memory.
  drawing,
};

using VisitItem = std::function<void(const WorkItem&)>;
/// Emits the code that visits each work item of this thread block.
using WorkOrder = std::function<void(const VisitItem&)>;

// Each of these also sets the kernel's grid. A static order is computed from the thread block's index or from a
// counter, and a dynamic one is read from a table in the workspace.
WorkOrder static_order(const Sequences& sequences, const WorkShape& shape, Grid grid);
WorkOrder dynamic_order(const Sequences& sequences, const WorkShape& shape, Grid grid);

/// Returns whether the device decides which thread block gets which tile.
inline bool is_dynamic(const Variant& variant, Side side, Grid grid) {
  return is_packed(variant, side) || grid == Grid::drawing;
}

inline WorkOrder order_work(const Sequences& sequences, const WorkShape& shape, Grid grid = Grid::one_per_tile) {
  const bool needs_table =
      is_packed(sequences.context.variant, shape.side) || (grid == Grid::drawing && !shape.counter);
  return (needs_table ? dynamic_order : static_order)(sequences, shape, grid);
}

/// Takes the next number from a counter in memory, for the whole warp.
inline Value draw_from(ir::Builder& builder, const Value& counter) {
  const Variable drawn(builder, Value(0));
  builder.in_lanes(builder.lane() == 0, [&] { drawn.set(builder.fetch_increment(counter)); });
  return builder.broadcast(drawn);
}

/// Returns how many tiles ahead a persistent thread block should pick. In a dynamic order, a tile that is drawn early
/// is one that an idle thread block can't take.
inline int tiles_ahead(const Variant& variant, Side side, Grid grid) { return is_dynamic(variant, side, grid) ? 1 : 2; }

}  // namespace attnjit::attention
