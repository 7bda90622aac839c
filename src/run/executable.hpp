// A loaded program, with the inputs of its recipe bound to the parts of a call.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "attnjit/run_options.hpp"
#include "call/call.hpp"
#include "run/launch_log.hpp"
#include "schedule/generated.hpp"

namespace attnjit::detail {

class Executable {
 public:
  /// Only the names and the order of the tensors in `signature` matter. Every later call must list its tensors in the
  /// same way.
  Executable(runtime::Device& device, const attention::Variant& variant, const ir::Program& program, std::string binary,
             Schedule schedule, CallTensors signature);

  /// Generates and compiles a request, with its own schedule or else the default. It consults neither the cache of
  /// plans, nor bundles, nor the tuning file.
  static std::shared_ptr<Executable> compile(const Device& device, const Request& request, CallTensors signature);
  /// Returns the request's executable from the device's memory cache or from a bundle. Failing those it compiles one,
  /// with a tuned schedule if there is any.
  static std::shared_ptr<const Executable> prepare(const Device& device, const Request& request, CallTensors signature);
  /// Adds the request that this executable was prepared for to `plans_requested`.
  void record(const Request& request, CallTensors signature) const;
  /// Prepares the request's executable, and records the request.
  static std::shared_ptr<const Executable> find(const Device& device, const Request& request, CallTensors signature);
  /// Works as `find` does, for a plan that its caller will hold and may run on other tensors. If the request counts on
  /// values in the keys or on a large pool, this also tries to prepare the one that doesn't, for `suited_to`.
  static std::shared_ptr<const Executable> find_for_holding(const Device& device, const Request& request,
                                                            CallTensors signature);
  /// Throws the UsageError, if any, that `prepare` would throw, but compiles nothing.
  static void check(const Device& device, const Request& request);

  /// Returns this executable, or its more general one if only that can take these tensors.
  const Executable& suited_to(CallTensors tensors) const;
  /// Checks a call's tensors against the variant. The methods below take only tensors that have passed such a check.
  void validate(CallTensors tensors, const Config& config) const;
  void run(CallTensors tensors, const Config& config, const RunOptions& options) const;
  /// Works as `run` does, but if the options have no workspace, it takes one from `RunOptions::allocate` or from the
  /// stream's memory pool.
  void run_allocating(CallTensors tensors, const Config& config, const RunOptions& options) const;
  std::size_t workspace_size(CallTensors tensors, const Config& config, const RunOptions& options = {}) const;
  /// Returns whether `Plan::run` takes memory from the stream's pool if it is given no workspace. A caller whose
  /// queries aren't packed has no reason to expect that a default schedule splits its keys.
  bool may_go_without_workspace() const { return schedule_.splits == 0 && !variant_.has(TensorId::cu_seqlens_q); }
  const Schedule& schedule() const { return schedule_; }

  /// Starts to keep track of which launches have finished. An executable can be unloaded only if this is called before
  /// its first launch.
  void follow_launches() { launches_ = std::make_unique<LaunchLog>(); }
  bool can_unload() const { return launches_ && launches_->is_over(); }
  /// Returns whether the executable may be unloaded some day, because its launches are followed and no graph has
  /// captured one.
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
  mutable std::once_flag generalised_;
  mutable std::shared_ptr<const Executable> general_;
};

}  // namespace attnjit::detail
