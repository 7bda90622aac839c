#include "attention/scores/staged_bias.hpp"

namespace attnjit::attention {

StagedBias::StagedBias(const KernelContext& context) : context_(context) {
  const Tiling& tiling = context.tiling;
  if (!suits(context.variant, tiling.kind)) return;
  map_.box = load_box(stages_.emplace(context.builder, "bias", tile::Offset{tiling.block_m, tiling.block_n},
                                      context.variant.dtype, tiling.stages));
  const TensorArguments host(context.program, "bias");
  ir::TensorMap<Value> map{.address = host.data,
                           .strides = {host.strides[2], host.strides[1], host.strides[0]},
                           .box = {map_.box.column, map_.box.row, 1, 1}};
  for (int axis = 0; axis < tensor_axes; ++axis) map.sizes[axis] = max(host.shape[tensor_axes - 1 - axis], 1);
  map_.map = context.builder.tensor_map("bias_map", map);
}

bool StagedBias::suits(const Variant& variant, ScheduleKind kind) {
  if (kind != ScheduleKind::specialised || !variant.has("bias")) return false;
  return variant.tensors.at("bias") ==
         TensorClass{.dtype = variant.dtype, .strides = Strides::aligned, .one_row = false};
}

int StagedBias::bytes(const Variant& variant, const Tiling& tiling) {
  return suits(variant, tiling.kind) ? tile::SharedTile::bytes({tiling.block_m, tiling.block_n}, variant.dtype) : 0;
}

void StagedBias::start_load(const Value& stage, const Head& head, const Position& corner,
                            const ir::SharedAddress& barrier) const {
  if (!stages_) return;
  const std::vector<Value> plane = TensorArguments(context_, "bias").clamped({head.sequence.batch, head.index, 0, 0});
  const tile::MappedMatrix matrix{map_, {plane[1], plane[0]}};
  tile::start_load(context_.builder, stages_->stage(stage), matrix.from_column(corner.key), corner.query, barrier);
}

}  // namespace attnjit::attention
