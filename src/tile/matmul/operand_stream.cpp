#include "tile/matmul/operand_stream.hpp"

#include "tile/copy/shared_conversion.hpp"

namespace attnjit::tile {

bool OperandStream::Shape::is_transposed(const ir::TargetInfo& target) const {
  return down_rows && needs_transposing(target, used);
}

OperandStream::OperandStream(ir::Builder& builder, const std::string& name, const Shape& shape,
                             const OperandStream* other)
    : shape_(shape), loaded_(builder, name, shape.extent, shape.stored, shape.stages) {
  if (other != nullptr && can_share(shape, other->shape_)) {
    converted_ = other->converted_;
  } else if (shape.converted_bytes(builder.target()) > 0) {
    converted_.emplace(builder, "converted " + name,
                       shape.is_transposed(builder.target()) ? shape.extent.transposed() : shape.extent, shape.used);
  }
}

SharedTile OperandStream::ready(const Team& team, const Value& stage) const {
  if (!converted_) return loaded_.stage(stage);
  const bool transposed = shape_.is_transposed(team.builder->target());
  transposed ? transpose(team, *converted_, loaded_.stage(stage)) : widen(team, *converted_, loaded_.stage(stage));
  team.builder->sync_block();
  return transposed ? converted_->transposed() : *converted_;
}

}  // namespace attnjit::tile
