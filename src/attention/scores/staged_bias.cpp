#include "attention/scores/staged_bias.hpp"

namespace attnjit::attention {

StagedBias::StagedBias(const KernelContext& context, const Buffer& buffer) : context_(context) {
  if (!buffer) return;
  map_.box = load_box(stages_.emplace(context.builder, *buffer));
  const TensorArguments host(context.program, TensorId::bias);
  ir::TensorMap<Value> map{.address = host.data,
                           .strides = {host.strides[2], host.strides[1], host.strides[0]},
                           .box = {map_.box.column, map_.box.row, 1, 1}};
  for (int axis = 0; axis < tensor_axes; ++axis) map.sizes[axis] = max(host.shape[tensor_axes - 1 - axis], 1);
  map_.map = context.builder.tensor_map("bias_map", map);
}

bool StagedBias::suits(const Variant& variant) {
  // The bias arrives with K, so TMA must bring that straight to the stages that the consumers read.
  return variant.has(TensorId::bias) && variant.kv_dtype == variant.dtype && !variant.has_scattered_keys() &&
         variant.tensors.at(TensorId::bias) ==
             TensorClass{.dtype = variant.dtype, .strides = Strides::aligned, .one_row = false};
}

StagedBias::Buffer StagedBias::declare(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling) {
  if (!suits(variant) || tiling.block_h != 1 || tiling.in_tensor_memory) return std::nullopt;
  return {{layout, name_of(TensorId::bias), {tiling.block_m, tiling.block_n}, variant.dtype, tiling.stages}};
}

void StagedBias::start_load(const Value& stage, const Head& head, const Position& corner,
                            const ir::SharedAddress& barrier) const {
  if (!stages_) return;
  const std::vector<Value> plane =
      TensorArguments(context_, TensorId::bias).clamped({head.sequence.batch, head.index, 0, 0});
  const tile::MappedMatrix matrix{map_, {plane[1], plane[0]}};
  tile::start_load(context_.builder, stages_->stage(stage), matrix.from_column(corner.key), corner.query, barrier);
}

}  // namespace attnjit::attention
