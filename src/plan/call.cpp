#include "plan/call.hpp"

#include <algorithm>
#include <cstdlib>

#include "ir/fragments.hpp"
#include "support/text.hpp"
#include "tile/global_copy.hpp"

namespace attnjit::plan {
namespace {

constexpr std::int64_t short_row_keys = 2048;

// Kernels count rows and tiles in 32 bits, with room for the tiles that hang over an edge.
constexpr std::int64_t max_length = std::int64_t{1} << 30;
constexpr std::int64_t max_tiles = std::int64_t{1} << 29;
constexpr std::int64_t max_tma_stride = std::int64_t{1} << 39;
constexpr double max_span = 0x1p60;

bool has_aligned_strides(const NamedTensor& tensor) {
  const ConstTensor& view = tensor.view;
  if (tensor.form == Form::rows || view.shape.rank() != 4 || tensor.empty()) return true;
  const int chunk = ir::chunk_bytes / size_of(view.dtype);
  for (int axis = 0; axis < 3; ++axis) {
    const std::int64_t stride = view.strides[axis];
    const std::int64_t most = axis == 1 ? tile::GlobalMatrix::max_row_stride / size_of(view.dtype) : max_tma_stride - 1;
    if (view.shape[axis] > 1 && (stride < 0 || stride > most || (stride & (chunk - 1)) != 0)) return false;
  }
  return view.strides[3] == 1 && reinterpret_cast<std::uintptr_t>(view.data) % ir::chunk_bytes == 0;
}

void check_axes(const NamedTensor& tensor) {
  const ConstTensor& view = tensor.view;
  const int rank = tensor.form == Form::rows ? 3 : 4;
  if (view.shape.rank() != rank || view.strides.rank() != rank) {
    constexpr std::array forms{"batch, queries, heads, head_dim", "batch, keys, kv_heads, head_dim",
                               "batch, heads, queries"};
    refuse("{} has shape [{}] and strides [{}]; it needs {} axes: [{}]", tensor.name, join(view.shape),
           join(view.strides), rank, forms.at(static_cast<int>(tensor.form)));
  }
  double span = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (view.shape[axis] < 0 || view.shape[axis] > max_length) {
      refuse("{} has shape [{}]; each length must be from 0 to 2^30", tensor.name, join(view.shape));
    }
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

// The usual case, and a quick one to see.
bool is_row_major(const ConstTensor& view) {
  std::int64_t covered = 0;
  for (int axis = view.shape.rank() - 1; axis >= 0; --axis) {
    if (view.shape[axis] > 1 && view.strides[axis] <= covered) return false;
    covered += (view.shape[axis] - 1) * view.strides[axis];
  }
  return true;
}

// Each axis must step over all that the axes with smaller strides cover.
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

void check_sizes(const Dims& q, const Dims& k) {
  if (q[2] > 0 && (k[2] == 0 || q[2] % k[2] != 0)) {
    refuse("q has {} heads and k has {}; the heads of k and v must divide those of q", q[2], k[2]);
  }
  const std::int64_t tiles_per_head = std::max(q[1], k[1]) / tile::square + 1;
  const std::int64_t heads = std::max(q[2], k[2]);
  if (q[0] * heads > max_tiles / tiles_per_head) {
    refuse("{} sequences with {} heads and {} rows are over 2^33 rows in all; split the batch", q[0], heads,
           std::max(q[1], k[1]));
  }
}

}  // namespace

runtime::Region NamedTensor::region() const {
  if (empty()) return {.name = name};
  const auto start = reinterpret_cast<std::uintptr_t>(view.data);
  runtime::Region region{name, start, start + size_of(view.dtype), role == Role::output};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis] * size_of(view.dtype);
    (reach < 0 ? region.begin : region.end) += reach;
  }
  return region;
}

ProblemClass classify(CallTensors tensors) {
  return {.strides = std::ranges::all_of(tensors, has_aligned_strides) ? Strides::aligned : Strides::any,
          .length = tensors[1].view.shape[1] <= short_row_keys ? Length::short_rows : Length::long_rows};
}

void validate(CallTensors tensors, DType dtype, int head_dim, Strides strides) {
  const auto absent = [](const NamedTensor& tensor) {
    return tensor.optional && !tensor.view.given() && tensor.view.data == nullptr;
  };
  for (const NamedTensor& tensor : tensors) {
    if (!absent(tensor)) check_axes(tensor);
  }
  const Dims& q = tensors[0].view.shape;
  const Dims& k = tensors[1].view.shape;
  check_sizes(q, k);
  const std::array<Dims, 3> shapes{{{q[0], q[1], q[2], head_dim}, {q[0], k[1], k[2], head_dim}, {q[0], q[2], q[1]}}};
  for (const NamedTensor& tensor : tensors) {
    if (absent(tensor)) continue;
    const ConstTensor& view = tensor.view;
    const DType wanted = tensor.form == Form::rows ? DType::f32 : dtype;
    if (view.dtype != wanted) refuse("{} is {}; it must be {}", tensor.name, name(view.dtype), name(wanted));
    if (const Dims& shape = shapes.at(static_cast<int>(tensor.form)); view.shape != shape) {
      refuse("{} has shape [{}]; with q [{}], k [{}] and head_dim {} it must be [{}]", tensor.name, join(view.shape),
             join(q), join(k), head_dim, join(shape));
    }
    if (tensor.role == Role::output && !tensor.empty()) check_no_overlap(tensor);
    if (strides == Strides::aligned && !has_aligned_strides(tensor)) {
      refuse(
          "{} starts at {} with strides [{}], but this plan needs contiguous rows at multiples of 16 bytes; compile "
          "one "
          "for classify(tensors)",
          tensor.name, view.data, join(view.strides));
    }
  }
}

}  // namespace attnjit::plan
