// A loaded program, with the inputs of its recipe bound to the parts of a call.
#pragma once

#include <memory>
#include <vector>

#include "attnjit/run_options.hpp"
#include "plan/call.hpp"
#include "plan/generated.hpp"

namespace attnjit::detail {

class Executable {
 public:
  /// Only the names and the order of `signature` matter. Every call must have the same.
  Executable(runtime::Device& device, const attention::Variant& variant, const ir::Program& program, std::string binary,
             Schedule schedule, plan::CallTensors signature);

  /// With the request's own schedule, or else the default.
  static std::shared_ptr<const Executable> compile(const Device& device, const plan::Request& request,
                                                   plan::CallTensors signature);
  /// From the device's memory cache, or a bundle, or else compiled: with a tuned schedule if there is one.
  static std::shared_ptr<const Executable> find(const Device& device, const plan::Request& request,
                                                plan::CallTensors signature);

  /// For attention and its block mask. The methods below take tensors that have passed this, or their job's own checks.
  void validate(plan::CallTensors tensors, const Config& config) const;
  void run(plan::CallTensors tensors, const Config& config, const RunOptions& options) const;
  /// The same, but if the options have no workspace, takes what it needs from the stream's memory pool.
  void run_allocating(plan::CallTensors tensors, const Config& config, const RunOptions& options) const;
  std::size_t workspace_size(plan::CallTensors tensors, const Config& config) const;
  const Schedule& schedule() const { return schedule_; }

 private:
  ir::RecipeValues evaluate(plan::CallTensors tensors, const Config& config, const RunOptions& options) const;

  runtime::Device& device_;
  attention::Variant variant_;
  Schedule schedule_;
  ir::Recipe recipe_;
  ir::Operand workspace_bytes_;
  std::unique_ptr<runtime::Module> module_;
};

}  // namespace attnjit::detail
