// One call's tensors, by name, and the checks that every pass makes of them.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "attnjit/config.hpp"
#include "attnjit/tensor.hpp"
#include "runtime/device.hpp"

namespace attnjit::plan {

enum class Role : std::uint8_t { input, output };

/// What a tensor's axes are.
enum class Form : std::uint8_t {
  /// [batch, queries, heads, head_dim], in the configuration's type.
  queries,
  /// [batch, keys, kv_heads, head_dim], likewise.
  keys,
  /// [batch, heads, queries] in float32.
  rows,
};

struct NamedTensor {
  std::string_view name;
  ConstTensor view;
  Form form;
  Role role = Role::input;
  bool optional = false;

  bool empty() const { return !view.given() || std::ranges::find(view.shape, 0) != view.shape.end(); }
  /// From its lowest address to its highest.
  runtime::Region region() const;
};

/// q comes first and k second.
using CallTensors = std::span<const NamedTensor>;

constexpr std::size_t max_call_tensors = 16;

ProblemClass classify(CallTensors tensors);

/// Throws UsageError unless the tensors suit each other and a plan for these types and strides.
void validate(CallTensors tensors, DType dtype, int head_dim, Strides strides);

}  // namespace attnjit::plan
