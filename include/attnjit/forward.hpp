// The forward pass: o = softmax(scale · q·kᵀ) · v.
#pragma once

#include <cstddef>
#include <memory>

#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/run_options.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

namespace detail {
class Executable;
}

struct ForwardTensors {
  /// [batch, queries, heads, head_dim]
  ConstTensor q{};
  /// [batch, keys, kv_heads, head_dim]. Query head h uses KV head h / (heads / kv_heads).
  ConstTensor k{};
  ConstTensor v{};
  /// Shaped as q. A row that sees no key is zero.
  Tensor o{};
  /// Optional: [batch, heads, queries] in float32, the natural log of each row's sum of exponentials.
  Tensor lse{};
};

ProblemClass classify(const ForwardTensors& tensors);

/// Compiled kernels for one configuration. Immutable, cheap to copy, and safe to share between threads.
class ForwardPlan {
 public:
  /// Compiles, unless the memory cache or the disk cache has the kernels.
  static ForwardPlan compile(const Device& device, const Config& config, const ProblemClass& problem = {});

  /// Puts the work on the stream. Never compiles, allocates or synchronises, so a graph can capture it.
  void run(const ForwardTensors& tensors, const RunOptions& options = {}) const;

  /// The bytes of workspace that `run` needs for these shapes.
  std::size_t workspace_size(const ForwardTensors& tensors) const;

  /// The schedule in use, with every field set.
  const Schedule& schedule() const;

 private:
  ForwardPlan(std::shared_ptr<const detail::Executable> executable, float scale)
      : executable_(std::move(executable)), scale_(scale) {}

  std::shared_ptr<const detail::Executable> executable_;
  float scale_;
};

/// Classifies the tensors, finds or compiles their plan, and runs it.
void forward(const Device& device, const Config& config, const ForwardTensors& tensors, const RunOptions& options = {});

}  // namespace attnjit
