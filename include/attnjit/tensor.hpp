// Non-owning views of tensors in a device's memory.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "attnjit/dtype.hpp"

namespace attnjit {

/// One number for each axis of a tensor: its shape, or its strides.
class Dims {
 public:
  static constexpr int max_rank = 6;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values);

  int rank() const { return rank_; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + rank_; }

  /// Returns a copy with two axes exchanged.
  Dims swapped(int first, int second) const;

  bool operator==(const Dims&) const = default;

 private:
  std::array<std::int64_t, max_rank> values_{};
  int rank_ = 0;
};

/// Returns the strides of a dense tensor whose last axis is contiguous.
Dims contiguous_strides(const Dims& shape);

/// A view of a tensor. Its strides count elements, and may be zero or negative. A default view has rank 0, and stands
/// for a tensor that is not given.
template <class Memory>
struct TensorView {
  Memory* data = nullptr;
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};

  static TensorView contiguous(Memory* data, DType dtype, const Dims& shape) {
    return {data, dtype, shape, contiguous_strides(shape)};
  }

  /// Returns a view with two axes exchanged. For example, `transposed(1, 2)` puts a [batch, head, row, column] tensor
  /// in the order that attnjit takes.
  TensorView transposed(int first, int second) const {
    return {data, dtype, shape.swapped(first, second), strides.swapped(first, second)};
  }

  bool given() const { return shape.rank() > 0; }

  operator TensorView<const void>() const { return {data, dtype, shape, strides}; }
};

using Tensor = TensorView<void>;
using ConstTensor = TensorView<const void>;

}  // namespace attnjit
