// A schedule with nothing left open.
#pragma once

#include <bitset>
#include <initializer_list>
#include <utility>
#include <vector>

#include "attention/problem/switch_table.hpp"
#include "attention/problem/variant.hpp"

namespace attnjit::attention {

/// The switches of one kernel family on one target.
class Switches {
 public:
  /// Makes the empty set, for kernels that belong to no family.
  Switches() = default;
  /// Makes a family's default switches. A switch that only gates a feature of the target starts on. Any other starts as
  /// `defaults` says, or else off. A switch that the target lacks stays off.
  Switches(Pass pass, ScheduleKind kind, const ir::TargetInfo& target,
           std::initializer_list<std::pair<Switch, bool>> defaults);

  /// Returns whether the family has this switch on this target.
  bool offers(Switch id) const { return offered_[static_cast<std::size_t>(id)]; }
  /// Lists the switches that the family has on this target, in the order of the table.
  std::vector<Switch> offered() const;
  /// Returns whether a switch is on. It is an internal error to ask about one that the family has on no target.
  bool is_on(Switch id) const;
  void set(Switch id, bool on);

 private:
  std::bitset<switch_table.size()> owned_, offered_, on_;
};

/// The sizes and switches that a kernel is built with. The public `Schedule` says what each number means.
struct Tiling {
  int block_m = 0;
  int block_n = 0;
  int warps = 0;
  int stages = 0;
  int block_d = 0;
  int splits = 1;
  int block_h = 1;
  Switches switches{};
  /// How many thread blocks should share a multiprocessor. It is used only when a call chooses its own number of
  /// splits.
  int resident_blocks = 1;
  /// How many thread blocks share each tile, as a cluster. Each has `block_m` of its rows.
  int cluster = 1;
  /// How many teams of a thread block share the columns of a slice of O, if each needs a log-sum of its own.
  int column_teams = 1;
  /// True if the products are in tensor memory, where a warp that does nothing else starts them.
  bool in_tensor_memory = false;

  /// Returns whether the rows of all the query heads of a KV head are cut into tiles together, however many they are.
  bool packs_groups() const { return block_h == 0; }
  /// Returns how many thread blocks each hold only their own part of every block of K and V.
  int operand_parts() const { return in_tensor_memory ? cluster : 1; }
  int tile_rows() const { return block_m * cluster; }
  /// Returns the most queries that a tile can have.
  int queries() const { return packs_groups() ? tile_rows() : tile_rows() / block_h; }
  /// Returns whether the device plans the work items.
  bool is_planned() const { return splits == 0 && uses(Switch::work_items); }
  bool uses(Switch id) const { return switches.is_on(id); }
  /// Works as `uses` does, in code that also serves families without the switch.
  bool has_and_uses(Switch id) const { return switches.offers(id) && uses(id); }
};

/// Returns the tiling that kernels are built with. If a tile has a single query, all its rows are heads.
Tiling as_built(const Variant& variant, Tiling tiling);

/// The columns that matmuls work on. Shared memory holds padded widths, but the matmuls need only whole instructions.
struct Widths {
  Widths(const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

  /// The depths of the products with K and with V.
  int keys;
  int values;
  /// The columns of one slice of an output that is as wide as K, and of one that is as wide as V.
  int key_slice;
  int value_slice;
};

/// The most thread blocks that share one tile's keys, unless those are cut into segments.
constexpr int max_splits = 128;

/// For batch invariance, a row's keys are cut into segments at multiples of this many, rounded down to whole blocks.
/// Each segment gets a softmax of its own, and the results are folded together from the last segment to the first. So a
/// row has the same bits whether one thread block takes all its segments, or each goes to another.
constexpr int segment_keys = 2048;

inline bool has_segments(const Variant& variant, const Tiling& tiling) {
  return variant.batch_invariant && tiling.splits == 0;
}
inline int blocks_per_segment(const Tiling& tiling) { return segment_keys / tiling.block_n; }

}  // namespace attnjit::attention
