// What the planner expects each sequence to cost, and how finely it cuts their keys.
//
// Costs are floats, in units of the time that one tile takes for one block of keys. They only steer the plan, so a poor
// estimate costs time and never a result.
#pragma once

#include "attention/work/work_order.hpp"

namespace attnjit::attention {

/// What one sequence asks of the device.
struct Demand {
  /// The number of tiles in all heads, and the number of rows of the output.
  Value tiles;
  Value rows;
  /// The most blocks of keys that a tile visits.
  Value walk;
  /// Under a causal mask the tiles' walks differ, and the shortest is less than the longest by this fraction of it.
  Value spread;
  /// The fraction of its first tile's rows that the sequence fills.
  Value fill;
  /// True if each head has a single tile. No key is then read twice, and so memory limits the speed.
  Value streams;
  /// The number of segments that hold keys which some query may see. It matters only for batch invariance.
  Value segments;
};

/// Gives the demand of each lane's slot.
using Demands = std::function<Demand(const Value& slot)>;

/// What a sequence's items cost.
struct Price {
  Value largest;
  Value total;
};

class CostModel {
 public:
  /// The number of limits that `limit` offers. The first cuts nothing, and each later one cuts more finely.
  static constexpr int candidates = 8;

  CostModel(const Sequences& sequences, const WorkShape& shape);

  /// Returns the most splits that any sequence of the call can get, as a value of the recipe.
  static Value most_splits(const KernelContext& context);

  /// Each lane may ask about a different slot. A slot past the last has no tiles.
  Demand demand(const Value& slot) const;
  /// Returns among how many items a sequence's keys are shared out, if an item should have at most `limit` blocks.
  Value splits(const Demand& demand, const Value& limit) const;
  Price price(const Demand& demand, const Value& splits) const;

  /// Returns one of the limits that are worth trying, if the average thread block has `fair` to do.
  Value limit(const Value& candidate, const Value& fair) const;
  /// Returns the cost of the items into which a limit cuts the longest walk.
  Value top_item(const Value& longest, const Value& limit) const;
  /// Estimates when the last of `blocks` thread blocks would finish with this limit. One warp goes through all
  /// sequences.
  Value finishing_time(const Demands& demands, const Value& limit, const Value& longest, const Value& blocks) const;

 private:
  float in_blocks(int keys) const;

  const Sequences& sequences_;
  const KernelContext& context_;
  WorkShape shape_;
  Value heads_;
};

/// Rounds a float to the nearest integer, which is clamped to the range from 0 to 2²².
Value nearest_integer(const Value& number);

}  // namespace attnjit::attention
