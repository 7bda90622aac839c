#include "tile/matmul/operand_stream.hpp"

#include "tile/copy/shared_conversion.hpp"

namespace attnjit::tile {

OperandStream::Buffers::Buffers(SharedLayout& layout, const Shape& shape, const ir::TargetInfo& target,
                                const Buffers* earlier)
    : shape(shape),
      transposes(shape.down_rows && needs_transposing(target, shape.used)),
      borrows(earlier != nullptr && shape.stored != shape.used && earlier->shape.stored != earlier->shape.used &&
              shape.extent == earlier->shape.extent),
      loaded(layout, shape.names[0], shape.extent, shape.stored, shape.stages) {
  if (!borrows && (transposes || shape.stored != shape.used))
    converted.emplace(layout, shape.names[1], transposes ? shape.extent.transposed() : shape.extent, shape.used);
}

OperandStream::OperandStream(ir::Builder& builder, const Buffers& buffers, const OperandStream* earlier)
    : transposes_(buffers.transposes), loaded_(builder, buffers.loaded) {
  if (buffers.converted) converted_.emplace(builder, *buffers.converted);
  if (buffers.borrows && earlier != nullptr) converted_ = earlier->converted_;
}

SharedTile OperandStream::ready(const Team& team, const Value& stage) const {
  if (!converted_) return loaded_.stage(stage);
  transposes_ ? transpose(team, *converted_, loaded_.stage(stage)) : widen(team, *converted_, loaded_.stage(stage));
  team.builder->sync_block();
  return transposes_ ? converted_->transposed() : *converted_;
}

}  // namespace attnjit::tile
