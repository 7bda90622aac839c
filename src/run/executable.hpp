// A loaded program, with the inputs of its recipe bound to the parts of a call.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "attnjit/run_options.hpp"
#include "call/call.hpp"
#include "run/launch_log.hpp"
#include "schedule/generated.hpp"

namespace attnjit::detail {

class Executable {
 public:
  /// Only the names and the order of `signature` matter. Every call must have the same.
  Executable(runtime::Device& device, const attention::Variant& variant, const ir::Program& program, std::string binary,
             Schedule schedule, CallTensors signature);

  /// With the request's own schedule, or else the default.
  static std::shared_ptr<Executable> compile(const Device& device, const Request& request, CallTensors signature);
  /// From the device's memory cache, or a bundle, or else compiled: with a tuned schedule if there is one.
  static std::shared_ptr<const Executable> prepare(const Device& device, const Request& request, CallTensors signature);
  /// Adds the request that it was prepared for to `plans_requested`.
  void record(const Request& request, CallTensors signature) const;
  /// Both of those.
  static std::shared_ptr<const Executable> find(const Device& device, const Request& request, CallTensors signature);
  /// Throws the UsageError that `prepare` would, and compiles nothing.
  static void check(const Device& device, const Request& request);

  /// For attention and its block mask. The methods below take tensors that have passed this, or their job's own checks.
  void validate(CallTensors tensors, const Config& config) const;
  void run(CallTensors tensors, const Config& config, const RunOptions& options) const;
  /// The same, but if the options have no workspace, takes what it needs from the stream's memory pool.
  void run_allocating(CallTensors tensors, const Config& config, const RunOptions& options) const;
  std::size_t workspace_size(CallTensors tensors, const Config& config) const;
  const Schedule& schedule() const { return schedule_; }

  /// Unless this is called before the first launch, it can never be unloaded.
  void follow_launches() { launches_ = std::make_unique<LaunchLog>(); }
  bool can_unload() const { return launches_ && launches_->is_over(); }
  /// Whether its launches are followed, and no graph has captured one.
  bool is_temporary() const { return launches_ && !launches_->is_endless(); }

 private:
  void launch(const ir::RecipeValues& values, std::span<const runtime::Region> regions, Stream stream) const;
  ir::RecipeValues evaluate(CallTensors tensors, const Config& config, const RunOptions& options) const;

  runtime::Device& device_;
  attention::Variant variant_;
  Schedule schedule_;
  ir::Recipe recipe_;
  ir::Operand workspace_bytes_;
  std::unique_ptr<runtime::Module> module_;
  std::unique_ptr<LaunchLog> launches_;
  mutable std::atomic_flag recorded_;
};

}  // namespace attnjit::detail
