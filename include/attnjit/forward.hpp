// The forward pass: o = softmax(scale · q·kᵀ) · v.
#pragma once

#include <vector>

#include "attnjit/extras.hpp"
#include "attnjit/plan.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

struct ForwardTensors {
  /// The queries, [batch, queries, heads, head_dim].
  ConstTensor q{};
  /// The keys, [batch, keys, kv_heads, head_dim]. Query head h uses KV head h / (heads / kv_heads).
  ConstTensor k{};
  /// The values, [batch, keys, kv_heads, head_dim_v].
  ConstTensor v{};
  /// The output, [batch, queries, heads, head_dim_v]. The row of a query that sees no key is zero.
  Tensor o{};
  /// If it is given, this receives the natural log of each row's sum of exponentials. It is [batch, heads, queries] in
  /// f32.
  Tensor lse{};
  Extras extras{};
  /// If it is given, this receives what rounding to float32 took from `lse`, whose shape and type it has. Backward
  /// needs it for rows whose scores are huge, such as those whose bias is the lowest float throughout.
  Tensor lse_residual{};
};

/// Returns the problem class of these tensors, which `ForwardPlan::compile` takes.
ProblemClass classify(const ForwardTensors& tensors);
/// Returns the classes of all calls whose tensors are like these, but have at most as many sequences, queries and keys.
/// Packed rows are counted over all sequences, and paged keys by the width of the page table. No data is read.
std::vector<ProblemClass> classify_up_to(const ForwardTensors& largest);

using ForwardPlan = Plan<ForwardTensors>;

/// Runs the forward pass. It classifies the tensors, finds or compiles a plan for them, and puts its work on the
/// stream.
void forward(const Device& device, const Config& config, const ForwardTensors& tensors, const RunOptions& options = {});

}  // namespace attnjit
