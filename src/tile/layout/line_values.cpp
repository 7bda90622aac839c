#include "tile/layout/line_values.hpp"

namespace attnjit::tile {

LineValues::LineValues(RegisterTile like, Axis axis) : like_(std::move(like)), axis_(axis) {
  ir::Builder& builder = *like_.team().builder;
  lines_per_register_ = builder.target().has(ir::Feature::indexed_shuffles) ? builder.target().lanes : 1;
  for (const int offset : like_.layout().offsets(axis))
    registers_.try_emplace(offset - offset % lines_per_register_, builder, ir::Type::f32);
}

void LineValues::set(const Function& of_line) const {
  const Value first = lines_per_register_ == 1 ? along(axis_, like_.origin())
                                               : along(axis_, like_.warp_origin()) + like_.team().builder->lane();
  for (const auto& [offset, number] : registers_) number.set(of_line(first + offset));
}

// A lane's own part of a position stays within a square, so it never carries into another register's lines.
std::vector<Value> LineValues::spread(const Function& change) const {
  ir::Builder& builder = *like_.team().builder;
  std::map<int, Value> changed;
  for (const auto& [offset, number] : registers_) changed.emplace(offset, change(number));
  const Value own = along(axis_, position_of(builder.lane(), like_.layout().lanes));
  std::vector<Value> per_line;
  for (const int offset : like_.layout().offsets(axis_)) {
    const int further = offset % lines_per_register_;
    Value number = changed.at(offset - further);
    if (lines_per_register_ > 1)
      number = bit_cast(builder.shuffle(bit_cast(number, ir::Type::i32), own + further), ir::Type::f32);
    per_line.push_back(number);
  }
  return like_.spread(axis_, per_line);
}

}  // namespace attnjit::tile
