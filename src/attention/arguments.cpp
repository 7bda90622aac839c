#include "attention/arguments.hpp"

#include <fmt/core.h>

namespace attnjit::attention {
namespace {

enum TensorAxis : std::uint8_t { batch_axis, row_axis, head_axis, column_axis };

Value shape(ir::ProgramBuilder& program, std::string_view tensor, int axis) {
  return program.input(fmt::format("{}.shape.{}", tensor, axis), ir::Type::i32);
}

Value stride(ir::ProgramBuilder& program, std::string_view tensor, int axis) {
  return program.input(fmt::format("{}.stride.{}", tensor, axis));
}

Value data_parameter(const KernelContext& context, const std::string& tensor) {
  return context.builder.parameter(tensor + "_data", context.program.input(tensor + ".data"));
}

Value stride_parameter(const KernelContext& context, std::string_view tensor, int axis) {
  return context.builder.parameter(fmt::format("{}_stride{}", tensor, axis), stride(context.program, tensor, axis));
}

}  // namespace

Sizes Sizes::on_host(ir::ProgramBuilder& program) {
  const Value heads = shape(program, "q", head_axis);
  const Value kv_heads = shape(program, "k", head_axis);
  return {.batch = shape(program, "q", batch_axis),
          .heads = heads,
          .kv_heads = kv_heads,
          .queries = shape(program, "q", row_axis),
          .keys = shape(program, "k", row_axis),
          .group = heads / max(kv_heads, 1)};
}

Sizes Sizes::pass_to(ir::Builder& builder) const {
  return {.batch = builder.parameter("batch", batch),
          .heads = builder.parameter("heads", heads),
          .kv_heads = builder.parameter("kv_heads", kv_heads),
          .queries = builder.parameter("queries", queries),
          .keys = builder.parameter("keys", keys),
          .group = builder.parameter("group", group)};
}

StridedTensor::StridedTensor(const KernelContext& context, const std::string& name)
    : data_(data_parameter(context, name)),
      rows_(context.builder.parameter(name + "_rows", shape(context.program, name, row_axis))) {
  for (int axis = 0; axis < std::ssize(strides_); ++axis) strides_[axis] = stride_parameter(context, name, axis);
  if (context.variant.strides == Strides::aligned) strides_[column_axis] = size_of(context.variant.dtype);
}

tile::GlobalMatrix StridedTensor::operator[](const Head& head) const {
  const Value start = data_ + head.batch * strides_[batch_axis] + head.index * strides_[head_axis];
  const auto row_address = [start, stride = strides_[row_axis]](const Value& row, int further) {
    return start + row * stride + further * stride;
  };
  return {.row_address = row_address,
          .rows = rows_,
          .column_stride = strides_[column_axis],
          .row_stride = strides_[row_axis]};
}

MappedTensor::MappedTensor(const KernelContext& context, const std::string& name, tile::Offset box) {
  ir::ProgramBuilder& program = context.program;
  // TMA takes no empty axis. Kernels stay clear of the row that this invents: see `KeyBlocks`.
  const auto size = [&](int axis) { return max(shape(program, name, axis), 1); };
  const ir::TensorMap<Value> map{
      .address = program.input(name + ".data"),
      .sizes = {context.variant.head_dim, size(row_axis), size(head_axis), size(batch_axis)},
      .strides = {stride(program, name, row_axis), stride(program, name, head_axis), stride(program, name, batch_axis)},
      .box = {box.column, box.row, 1, 1}};
  map_ = {.map = context.builder.tensor_map(name + "_map", map), .box = box};
}

RowTensor::RowTensor(const KernelContext& context, const std::string& name) : data_(data_parameter(context, name)) {
  for (int axis = 0; axis < std::ssize(strides_); ++axis) strides_[axis] = stride_parameter(context, name, axis);
}

Value RowTensor::address(const Head& head, const Value& row) const {
  return data_ + head.batch * strides_[0] + head.index * strides_[1] + row * strides_[2];
}

}  // namespace attnjit::attention
