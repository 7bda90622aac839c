// The tensors of one call, as a list that the rest of the library can go through without knowing the public structs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>

#include "attention/problem/variant.hpp"
#include "attnjit/tensor.hpp"
#include "runtime/device.hpp"

namespace attnjit::detail {

using attention::Access;
using attention::Axes;
using attention::FunctionTensor;
using attention::Job;
using attention::Presence;
using attention::Side;
using attention::TensorId;

struct NamedTensor {
  attention::AnyTensor id;
  /// The name for messages. A function's tensor and its gradient have the user's name for it.
  std::string_view name;
  ConstTensor view;
  attention::Role role;

  bool is_built_in() const { return std::holds_alternative<TensorId>(id); }
  bool is(TensorId built_in) const { return is_built_in() && std::get<TensorId>(id) == built_in; }
  /// Returns a built-in tensor's row of the table of tensors.
  const attention::TensorInfo& info() const { return attention::describe(std::get<TensorId>(id)); }
  bool is_output() const { return role.access == Access::write; }
  bool empty() const { return !view.given() || std::ranges::find(view.shape, 0) != view.shape.end(); }

  /// Kernels see every tensor with four axes. Those that it lacks come first, and have a length of 1.
  std::int64_t length(int axis) const { return own_axis(axis) < 0 ? 1 : view.shape[own_axis(axis)]; }
  /// The stride of an axis with fewer than two elements is never used, and frameworks leave any number there, so it is
  /// given as 0.
  std::int64_t stride(int axis) const { return length(axis) < 2 ? 0 : view.strides[own_axis(axis)]; }
  int own_axis(int axis) const { return axis + view.shape.rank() - 4; }
  /// Returns the memory from the tensor's lowest address to its highest.
  runtime::Region region() const;
};

/// A call's list has an entry for each tensor that its job can take, whether that is given or not.
using CallTensors = std::span<const NamedTensor>;

constexpr std::size_t max_call_tensors = attention::tensor_table.size() + 2 * FunctionTensor::most;
/// The longest that any axis may be. Kernels count rows in 32 bits, and this leaves room for sums of positions.
constexpr std::int64_t max_length = std::int64_t{1} << 28;

/// Returns the entry of a tensor that the job takes, given or not.
const NamedTensor& entry_of(CallTensors tensors, const attention::AnyTensor& id);
/// Returns a tensor's entry, or null if the call doesn't give that tensor.
const NamedTensor* find(CallTensors tensors, TensorId id);

}  // namespace attnjit::detail
