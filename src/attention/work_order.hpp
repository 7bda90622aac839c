// The order in which blocks take the tiles of all heads.
//
// Heads are cut into sections of about two tiles for each multiprocessor, so that the tiles in flight share few heads
// and find them in L2. Within a section the tiles go longest first. The hardware hands out the slots of that list to
// ordinary blocks as they finish. Persistent blocks take them in pairs, from both ends: a block that gets a section's
// longest tile also gets its shortest, so no counter in memory is needed. Of its two, it starts with the one in the
// first half of the section's heads, which halves the heads in flight again.
//
// Where blocks are dealt in turn to chiplets with an L2 each, each chiplet has such a list, of consecutive heads.
#pragma once

#include <functional>

#include "attention/arguments.hpp"

namespace attnjit::attention {

struct WorkItem {
  Head head;
  /// 0 is the head's longest tile.
  Value rank;
};

/// In values of the recipe.
struct WorkShape {
  Value batch;
  Value heads;
  Value tiles_per_head;
  /// Whether tiles differ in length.
  bool uneven = false;
};

enum class Blocks : std::uint8_t { one_per_tile, persistent };

class WorkOrder {
 public:
  /// Also sets the kernel's grid.
  WorkOrder(const KernelContext& context, const WorkShape& shape, Blocks blocks);

  /// Emits `body` for each item of this block.
  void for_each(const std::function<void(const WorkItem&)>& body) const;

 private:
  struct Slot {
    Value section;
    /// How many heads the section has, and which of them this is.
    Value heads;
    Value head;
    /// Past the head's tiles if the slot is empty.
    Value rank;
  };

  Slot locate(const Value& index) const;
  WorkItem item(const Slot& slot) const;

  ir::Builder* builder_;
  bool persistent_;
  Value chiplets_;
  Value chiplet_heads_;
  Value heads_;
  Value tiles_per_head_;
  Value section_heads_;
  Value section_slots_;
  /// If few heads are left over, the last whole section takes them too.
  Value last_section_;
  Value last_section_heads_;
  Value blocks_;
  Value rounds_;
};

}  // namespace attnjit::attention
