#include "attention/work_order.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Sections have a few empty slots. Shifting the blocks by a prime after each pair of rounds spreads those around.
constexpr int rotation = 53;

// The greatest common divisor, with a power of two.
Value common_power_of_two(const Value& number, int power) {
  return power == 1 ? 1 : (number | power) & -(number | power);
}

}  // namespace

WorkOrder::WorkOrder(const KernelContext& context, const WorkShape& shape, Blocks blocks)
    : builder_(&context.builder), persistent_(blocks == Blocks::persistent) {
  const Value chiplets = common_power_of_two(shape.batch * shape.heads, persistent_ ? 1 : builder_->target().chiplets);
  const Value all_heads = shape.batch * shape.heads / chiplets;
  const Value tiles = all_heads * shape.tiles_per_head;
  const Value per_head = max(shape.tiles_per_head, 1);
  const Value width = max(min(context.program.input("multiprocessors", ir::Type::i32) / chiplets, tiles), 1);

  const Value section_heads = shape.uneven ? max(min(2 * width / per_head, all_heads), 1) : 1;
  const Value section_tiles = section_heads * per_head;
  const Value section_slots = shape.uneven && persistent_ ? round_up(section_tiles, 2 * width) : section_tiles;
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
}

void WorkOrder::for_each(const std::function<void(const WorkItem&)>& body) const {
  if (!persistent_) return body(item(locate(builder_->block_index() / chiplets_)));
  builder_->repeat(rounds_, [&](const Value& round) {
    const Value pair = round / 2;
    const Value place = (builder_->block_index() + pair % blocks_ * rotation) % blocks_;
    const Value longer = 2 * pair * blocks_ + place;
    const Value shorter = 2 * (pair + 1) * blocks_ - 1 - place;
    const Slot probe = locate(longer);
    const Value shorter_first = select(2 * probe.head >= probe.heads, 1, 0);
    const Slot slot = locate(select(round % 2 == shorter_first, longer, shorter));
    builder_->when(slot.rank < tiles_per_head_, [&] { body(item(slot)); });
  });
}

WorkOrder::Slot WorkOrder::locate(const Value& index) const {
  const Value section = min(index / section_slots_, last_section_);
  const Value heads = select(section == last_section_, last_section_heads_, section_heads_);
  const Value in_section = index - section * section_slots_;
  return {.section = section, .heads = heads, .head = in_section % heads, .rank = in_section / heads};
}

WorkItem WorkOrder::item(const Slot& slot) const {
  const Value head = chiplet_heads_ * (builder_->block_index() % chiplets_) + slot.section * section_heads_ + slot.head;
  return {.head = {.batch = head / heads_, .index = head % heads_}, .rank = slot.rank};
}

}  // namespace attnjit::attention
