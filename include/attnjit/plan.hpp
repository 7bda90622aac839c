// Compiled kernels for one pass of one configuration.
#pragma once

#include <cstddef>
#include <memory>

#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/run_options.hpp"

namespace attnjit {

namespace detail {
class Executable;
}

/// Use this template as `ForwardPlan` or `BackwardPlan`. A plan serves every length, batch size and number of heads. It
/// is immutable, cheap to copy, and safe to share between threads.
template <class Tensors>
class Plan {
 public:
  /// Returns a plan for tensors of this problem class. It compiles only if no cache or bundle has the kernels.
  static Plan compile(const Device& device, const Config& config, const ProblemClass& problem = {});

  /// Throws the UsageError, if any, that compiling a plan for these tensors and running it would throw. It compiles
  /// nothing, reads no tensor's data, and adds nothing to `plans_requested`.
  static void check(const Device& device, const Config& config, const Tensors& tensors);

  /// Puts the work on the stream. It never compiles, allocates or synchronises, so a graph can capture it.
  void run(const Tensors& tensors, const RunOptions& options = {}) const;

  /// Returns the bytes of workspace that `run` needs for tensors of these shapes.
  std::size_t workspace_size(const Tensors& tensors) const;
  /// Does the same for a run with the multiprocessor margin that these options have.
  std::size_t workspace_size(const Tensors& tensors, const RunOptions& options) const;

  /// Returns the schedule in use, with every field set.
  const Schedule& schedule() const;

 private:
  Plan(std::shared_ptr<const detail::Executable> executable, const Config& config)
      : executable_(std::move(executable)), config_(std::make_shared<const Config>(config)) {}

  std::shared_ptr<const detail::Executable> executable_;
  std::shared_ptr<const Config> config_;
};

}  // namespace attnjit
