#include "call/tensor_checks.hpp"

#include <cmath>

#include "call/request.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace attnjit::detail {
namespace {

constexpr double max_span = 0x1p60;

std::string describe(const Dims& shape) {
  return join(shape, ", ", [](std::int64_t length) { return length < 0 ? "any" : std::to_string(length); });
}

// Returns whether each axis steps over all that the later axes cover. That is the usual layout, and a quick proof that
// no elements overlap.
bool is_row_major(const ConstTensor& view) {
  std::int64_t covered = 0;
  for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1 && view.strides[axis] <= covered) return false;
    covered += (view.shape[axis] - 1) * view.strides[axis];
  }
  return true;
}

// The types that a tensor may have. The list ends at its first empty entry.
using TypeList = std::array<std::optional<DType>, 7>;

TypeList allowed_types(const attention::TensorInfo& tensor, const attention::Variant& variant) {
  using enum DType;
  using attention::Types;
  if (tensor.is_matrix() && variant.has_configuration()) return {variant.dtype_of(tensor.id)};
  if (tensor.id == TensorId::dbias) return {variant.element_type(TensorId::bias)};
  switch (tensor.types) {
    case Types::of_kv: return {f16, bf16, f32, e4m3, e4m3fnuz, e5m2, i8};
    case Types::of_q:
    case Types::of_o:
    case Types::floats: return {f16, bf16, f32};
    case Types::of_bias: return variant.q_dtype == f32 ? TypeList{f32} : TypeList{natural_output(variant.q_dtype), f32};
    case Types::integers: return {i32, i64};
    case Types::states: return {i32, boolean};
    case Types::f32: return {f32};
    case Types::i32: return {i32};
    case Types::i64: return {i64};
    case Types::boolean: return {boolean};
  }
  return {};
}

}  // namespace

void check_memory(const NamedTensor& tensor) {
  const ConstTensor& view = tensor.view;
  if (view.strides.rank() != view.shape.rank())
    refuse("{} has shape [{}] but strides [{}]", tensor.name, join(view.shape), join(view.strides));
  double span = 0;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] < 0 || view.shape[axis] > max_length)
      refuse("{} has shape [{}]; each length must be from 0 to 2^28", tensor.name, join(view.shape));
    span += static_cast<double>(view.shape[axis] - 1) * std::abs(static_cast<double>(view.strides[axis]));
  }
  if (tensor.empty()) return;
  if (span > max_span) refuse("{} has strides [{}], which reach beyond any memory", tensor.name, join(view.strides));
  if (view.data == nullptr) refuse("{} has shape [{}] but its data is null", tensor.name, join(view.shape));
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1)) != 0) {
    refuse("{} starts at {}, which is no multiple of its element's {} bytes", tensor.name, view.data,
           size_of(view.dtype));
  }
}

// Elements can't overlap if each axis steps over all that the axes with smaller strides cover.
void check_no_overlap(const NamedTensor& tensor) {
  const ConstTensor& view = tensor.view;
  if (is_row_major(view)) return;
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    if (view.shape[axis] < 2) continue;
    std::int64_t covered = 0;
    for (int other = 0; other < view.shape.rank(); ++other) {
      if (other == axis || view.shape[other] < 2) continue;
      const std::int64_t stride = std::abs(view.strides[other]);
      if (stride <= std::abs(view.strides[axis])) covered += (view.shape[other] - 1) * stride;
    }
    if (std::abs(view.strides[axis]) > covered) continue;
    refuse("{} has shape [{}] and strides [{}]; an output's elements must not overlap or interleave", tensor.name,
           join(view.shape), join(view.strides));
  }
}

void check_gradient_rows(const NamedTensor& tensor) {
  if (tensor.length(0) * tensor.length(1) <= max_rows / std::max<std::int64_t>(tensor.length(2), 1)) return;
  refuse("{} has shape [{}]; a gradient can have at most 2^30 rows", tensor.name, join(tensor.view.shape));
}

void check_type(const attention::TensorInfo& tensor, DType dtype, const attention::Variant& variant) {
  const TypeList allowed = allowed_types(tensor, variant);
  if (std::ranges::count(allowed, dtype) > 0) return;
  std::vector<std::string_view> names;
  for (const std::optional<DType>& each : allowed) {
    if (each) names.push_back(name(*each));
  }
  refuse("{} is {}; it must be {}", tensor.name, name(dtype), join(names, " or "));
}

void check_broadcast(const NamedTensor& tensor, const Dims& whole) {
  bool fits = tensor.view.shape.rank() <= whole.rank();
  for (int axis = 0; axis < whole.rank(); ++axis) {
    const std::int64_t length = tensor.length(4 - whole.rank() + axis);
    fits &= whole[axis] < 0 || length == 1 || length == whole[axis];
  }
  if (fits) return;
  refuse("{} has shape [{}]; it must broadcast to [{}]", tensor.name, join(tensor.view.shape), describe(whole));
}

void check_shape(const NamedTensor& tensor, const Dims& shape) {
  const auto fits = [](std::int64_t length, std::int64_t demand) { return demand < 0 || length == demand; };
  if (!std::ranges::equal(tensor.view.shape, shape, fits))
    refuse("{} has shape [{}]; it must be [{}]", tensor.name, join(tensor.view.shape), describe(shape));
}

}  // namespace attnjit::detail
