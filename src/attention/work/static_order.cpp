// The order of work for calls in which the host knows how many tiles there are.
//
// The tiles form a list, section by section. An ordinary thread block takes the place in that list that its index
// gives. Persistent thread blocks take places in pairs, from both ends: one that gets a section's longest tile also
// gets its shortest, so the work is balanced without a counter in memory. Of its two tiles, it starts with the one in
// the first half of the section's heads, which halves the number of heads in flight. Thread blocks that draw their
// tiles take the places in order.
//
// On a GPU that deals thread blocks in turn to chiplets with an L2 each, every chiplet has its own list, of consecutive
// heads.
#include "attention/work/work_order.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// A section's list has a few empty places. Shifting the thread blocks by this prime after each pair of rounds spreads
// those places among them.
constexpr int rotation = 53;

// Returns the greatest common divisor of `number` and `power`, which is a power of two.
Value common_power_of_two(const Value& number, int power) {
  return power == 1 ? 1 : (number | power) & -(number | power);
}

class StaticOrder {
 public:
  StaticOrder(const Sequences& sequences, const WorkShape& shape, Grid grid);

  void operator()(const VisitItem& body) const;

 private:
  struct Slot {
    Value section;
    /// `heads` is the number of heads in the section, and `head` says which of them this is.
    Value heads;
    Value head;
    /// The tile's number within its head. For an empty place, it is past the head's last tile.
    Value rank;
  };

  Slot locate(const Value& index) const;
  WorkItem item(const Slot& slot, const Value& is_second = 0) const;

  Sequences sequences_;
  ir::Builder* builder_;
  bool persistent_;

  Value chiplets_;
  Value chiplet_heads_;
  Value heads_;
  Value tiles_per_head_;
  Value section_heads_;
  Value section_slots_;
  /// If only a few heads are left over after the whole sections, the last section takes them too.
  Value last_section_;
  Value last_section_heads_;
  Value blocks_;
  Value rounds_;
  std::optional<Value> counter_;
};

StaticOrder::StaticOrder(const Sequences& sequences, const WorkShape& shape, Grid grid)
    : sequences_(sequences), builder_(&sequences.context.builder), persistent_(grid != Grid::one_per_tile) {
  const KernelContext& context = sequences.context;
  const Sizes sizes = Sizes::on_host(context.program, context.variant);
  const Value tiles_per_head = shape.tiles_for(sizes, sizes.rows(shape.side));
  const Value chiplets = common_power_of_two(sizes.batch * shape.heads, persistent_ ? 1 : builder_->target().chiplets);
  const Value all_heads = sizes.batch * shape.heads / chiplets;
  const Value tiles = all_heads * tiles_per_head;
  const Value per_head = max(tiles_per_head, 1);
  const Value width = max(min(context.multiprocessors() / chiplets, tiles), 1);

  const Value section_heads = shape.uneven ? max(min(shape.sections.heads(width, per_head), all_heads), 1) : 1;
  const Value section_tiles = section_heads * per_head;
  const Value section_slots =
      shape.uneven && grid == Grid::persistent ? round_up(section_tiles, 2 * width) : section_tiles;
  const Value last_section = max((all_heads + section_heads / 4) / section_heads, 1) - 1;
  const Value last_section_heads = all_heads - last_section * section_heads;
  const Value slots = last_section * section_slots + last_section_heads * per_head;

  builder_->set_blocks(persistent_ ? min(width, tiles) : tiles * chiplets);
  chiplets_ = builder_->parameter("chiplets", chiplets);
  chiplet_heads_ = builder_->parameter("chiplet_heads", all_heads);
  heads_ = builder_->parameter("work_heads", shape.heads);
  tiles_per_head_ = builder_->parameter("tiles_per_head", per_head);
  section_heads_ = builder_->parameter("section_heads", section_heads);
  section_slots_ = builder_->parameter("section_slots", section_slots);
  last_section_ = builder_->parameter("last_section", last_section);
  last_section_heads_ = builder_->parameter("last_section_heads", last_section_heads);
  blocks_ = builder_->parameter("blocks", width);
  rounds_ = builder_->parameter("rounds", round_up(ceil_div(slots, width), 2));
  if (grid == Grid::drawing && shape.counter) counter_ = builder_->parameter("tile_counter", *shape.counter);
}

void StaticOrder::operator()(const VisitItem& body) const {
  if (!persistent_) return body(item(locate(builder_->block_index() / chiplets_)));
  if (counter_) {
    return builder_->loop([&] {
      const Value place = draw_from(*builder_, *counter_);
      builder_->break_if(place >= chiplet_heads_ * tiles_per_head_);
      body(item(locate(place)));
    });
  }
  builder_->repeat(rounds_, [&](const Value& round) {
    const Value pair = round / 2;
    const Value place = (builder_->block_index() + pair % blocks_ * rotation) % blocks_;
    const Value longer = 2 * pair * blocks_ + place;
    const Value shorter = 2 * (pair + 1) * blocks_ - 1 - place;
    const Slot probe = locate(longer);
    const Value shorter_first = select(2 * probe.head >= probe.heads, 1, 0);
    const Slot slot = locate(select(round % 2 == shorter_first, longer, shorter));
    builder_->when(slot.rank < tiles_per_head_, [&] { body(item(slot, round % 2)); });
  });
}

StaticOrder::Slot StaticOrder::locate(const Value& index) const {
  const Value section = min(index / section_slots_, last_section_);
  const Value heads = select(section == last_section_, last_section_heads_, section_heads_);
  const Value in_section = index - section * section_slots_;
  return {.section = section, .heads = heads, .head = in_section % heads, .rank = in_section / heads};
}

WorkItem StaticOrder::item(const Slot& slot, const Value& is_second) const {
  const Value head = chiplet_heads_ * (builder_->block_index() % chiplets_) + slot.section * section_heads_ + slot.head;
  return {.head = {sequences_.in_batch(head / heads_), head % heads_}, .rank = slot.rank, .is_second = is_second};
}

}  // namespace

WorkOrder static_order(const Sequences& sequences, const WorkShape& shape, Grid grid) {
  return StaticOrder(sequences, shape, grid);
}

}  // namespace attnjit::attention
