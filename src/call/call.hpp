// One call's tensors, by name, and the checks that every pass makes of them.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "attention/problem/variant.hpp"
#include "attnjit/tensor.hpp"
#include "runtime/device.hpp"

namespace attnjit::detail {

enum class Role : std::uint8_t { input, output };

/// An optional tensor may come and go between the calls of one plan. An extra one shapes the code, and so does one
/// that a function indexes.
enum class Presence : std::uint8_t { required, optional, extra, indexed };

/// What a tensor's axes and type are. The first four are the matrices: those of q, o, k and v.
enum class Form : std::uint8_t {
  queries,
  outputs,
  keys,
  values,
  rows,
  boundaries,
  lengths,
  bias,
  mask,
  slopes,
  heads,
  number,
  counter,
  blocks,
  pages,
  descales,
  any
};

struct NamedTensor {
  std::string_view name;
  ConstTensor view;
  Form form;
  Role role = Role::input;
  Presence presence = Presence::required;

  bool is_matrix() const { return form <= Form::values; }
  bool empty() const { return !view.given() || std::ranges::find(view.shape, 0) != view.shape.end(); }

  // As kernels see it: with four axes, of which those that it lacks come first.
  std::int64_t length(int axis) const { return own_axis(axis) < 0 ? 1 : view.shape[own_axis(axis)]; }
  /// Frameworks leave any number in a stride that is never used; here it is 0.
  std::int64_t stride(int axis) const { return length(axis) < 2 ? 0 : view.strides[own_axis(axis)]; }
  int own_axis(int axis) const { return axis + view.shape.rank() - 4; }

  /// From its lowest address to its highest.
  runtime::Region region() const;
};

/// q comes first and k second.
using CallTensors = std::span<const NamedTensor>;

constexpr std::size_t max_call_tensors = 48;
/// Kernels count rows in 32 bits, with room for sums of positions.
constexpr std::int64_t max_length = std::int64_t{1} << 28;

/// Null unless it is given.
const NamedTensor* find(CallTensors tensors, std::string_view name);

TensorClass classify(const NamedTensor& tensor, CallTensors all);
ProblemClass classify(CallTensors tensors);

/// Throws UsageError unless code can be built for the variant's tensors. Only the names and forms of `signature`
/// matter.
void check_classes(CallTensors signature, const attention::Variant& variant);

/// Throws UsageError unless the tensors suit each other and a plan for this variant.
void validate(CallTensors tensors, const attention::Variant& variant, const Config& config);

}  // namespace attnjit::detail
