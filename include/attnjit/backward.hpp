// The backward pass: the gradients of q, k and v, from those of o and lse.
#pragma once

#include <vector>

#include "attnjit/extras.hpp"
#include "attnjit/plan.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

/// The tensors of a backward call. `ForwardTensors` gives their shapes, and each gradient has the shape of the tensor
/// that it belongs to.
struct BackwardTensors {
  ConstTensor q{};
  ConstTensor k{};
  ConstTensor v{};
  /// The outputs of forward. They may have been merged from several shards of the keys, in which case k and v are one
  /// of those shards.
  ConstTensor o{};
  ConstTensor lse{};
  /// The gradient of o. It is named "do" in files and in the C ABI, but that is a keyword in C++.
  ConstTensor dout{};
  /// The gradient of lse, which is optional.
  ConstTensor dlse{};
  /// The gradients of q, k and v. Backward overwrites them; it doesn't add to them. They must not overlap, except
  /// that in latent attention dv may be a view of dk: see `ProblemClass::joined_gradients`.
  Tensor dq{};
  Tensor dk{};
  Tensor dv{};
  /// The same optional inputs that forward was given.
  Extras extras{};
  /// If these are given, they receive the gradients of the bias and of the sinks. Each has the shape and the type of
  /// its input.
  Tensor dbias{};
  Tensor dsinks{};
  /// Each entry receives the gradient of the floating tensor of that name in `extras.tensors`, and has that tensor's
  /// shape and type.
  std::map<std::string, Tensor> gradients{};
  /// The optional `lse_residual` that forward wrote. Give it only if `lse` is as forward left it. Without it, rows
  /// whose lse is beyond ±2²² get no gradient.
  ConstTensor lse_residual{};
  /// If this is given, it receives the gradient of `extras.query_sinks`.
  Tensor dquery_sinks{};
};

/// Returns the problem class of these tensors, which `BackwardPlan::compile` takes.
ProblemClass classify(const BackwardTensors& tensors);
/// Returns the classes of all calls whose tensors are like these, but have at most as many sequences, queries and keys.
std::vector<ProblemClass> classify_up_to(const BackwardTensors& largest);

using BackwardPlan = Plan<BackwardTensors>;

/// Runs the backward pass. It classifies the tensors, finds or compiles a plan for them, and puts its work on the
/// stream.
void backward(const Device& device, const Config& config, const BackwardTensors& tensors,
              const RunOptions& options = {});

}  // namespace attnjit
