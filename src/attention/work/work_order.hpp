// The order in which blocks take the tiles of all heads.
//
// Heads are cut into sections of a tile or two for each multiprocessor, so that the tiles in flight share few heads
// and find them in L2. Within a section the tiles go longest first.
#pragma once

#include <functional>
#include <numeric>

#include "attention/addressing/sequences.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {

struct WorkItem {
  Head head;
  /// Counts the tiles of the head, which should put its longest first.
  Value rank;
  /// 1 for the second of a persistent block's pair of tiles. The first ones start together, and these end together.
  Value is_second = 0;
};

struct WorkShape {
  /// What the tiles cut up.
  Side side;
  int tile_rows = 0;
  /// Of each sequence, as a value of the recipe.
  Value heads;
  /// Whether a head's tiles differ in length.
  bool uneven = false;
};

// Tiles of queries count back from the last, so that the one that is partly empty is the one with the fewest keys. They
// keep to multiples of 64 where they can, as the blocks of keys do. A packed sequence has no rows to spare before it,
// and in batch-invariant mode any other is cut alike.
inline Value first_row_of(const Variant& variant, Side side, int tile_rows, const WorkItem& item) {
  if (side == Side::keys) return item.rank * tile_rows;
  const int multiple = is_packed(variant, side) || variant.batch_invariant ? tile_rows : std::gcd(tile_rows, 64);
  return round_up(item.head.sequence.queries.extent, multiple) - (item.rank + 1) * tile_rows;
}

enum class Grid : std::uint8_t {
  one_per_tile,
  /// There is a block for each multiprocessor, which takes its tiles from a fixed list if the host can make one.
  persistent,
  /// The same, but the blocks always draw their tiles from a counter in memory.
  drawing,
};

using VisitItem = std::function<void(const WorkItem&)>;
/// Emits its argument for each item of this block.
using WorkOrder = std::function<void(const VisitItem&)>;

// Each also sets the kernel's grid.
WorkOrder static_order(const Sequences& sequences, const WorkShape& shape, Grid grid);
WorkOrder dynamic_order(const Sequences& sequences, const WorkShape& shape, Grid grid);

/// Whether the tiles are listed on the device.
inline bool is_dynamic(const Variant& variant, Side side, Grid grid) {
  return is_packed(variant, side) || grid == Grid::drawing;
}

inline WorkOrder order_work(const Sequences& sequences, const WorkShape& shape, Grid grid = Grid::one_per_tile) {
  return (is_dynamic(sequences.context.variant, shape.side, grid) ? dynamic_order : static_order)(sequences, shape,
                                                                                                  grid);
}

/// Says how far a persistent block should pick ahead. A tile that is drawn early is one that an idle block can't take.
inline int tiles_ahead(const Variant& variant, Side side, Grid grid) { return is_dynamic(variant, side, grid) ? 1 : 2; }

}  // namespace attnjit::attention
