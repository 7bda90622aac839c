// The public functions and plans of the forward and backward passes.
#include <array>
#include <type_traits>

#include "attnjit/backward.hpp"
#include "attnjit/block_mask.hpp"
#include "attnjit/forward.hpp"
#include "call/class_sweep.hpp"
#include "call/classify.hpp"
#include "call/public_call.hpp"
#include "call/validate.hpp"
#include "run/device_state.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace {

template <class Tensors>
constexpr Pass pass_of = std::is_same_v<Tensors, ForwardTensors> ? Pass::forward : Pass::backward;

void call(const Device& device, const detail::Request& request, const detail::Call& all, const Config& config,
          const RunOptions& options) {
  const auto executable = detail::Executable::prepare(device, request, all);
  executable->validate(all, config);
  executable->record(request, all);
  executable->run_allocating(all, config, options);
  // Plans must not be unloaded while this thread is capturing a graph, and only after the launch is it known that it
  // isn't.
  if (executable->is_temporary()) detail::DeviceState::of(device).plans.trim();
}

template <class Tensors>
void call(const Device& device, const Config& config, const Tensors& tensors, const RunOptions& options) {
  const detail::Call all(tensors);
  call(device, {config, pass_of<Tensors>, detail::classify(all)}, all, config, options);
}

}  // namespace

template <class Tensors>
Plan<Tensors> Plan<Tensors>::compile(const Device& device, const Config& config, const ProblemClass& problem) {
  auto executable = detail::Executable::find_for_holding(
      device, {config, pass_of<Tensors>, problem}, detail::Call::signature(pass_of<Tensors>, problem.indexed.size()));
  detail::DeviceState::of(device).plans.trim();
  return {std::move(executable), config};
}

template <class Tensors>
void Plan<Tensors>::check(const Device& device, const Config& config, const Tensors& tensors) {
  const detail::Call all(tensors);
  const detail::Request request(config, pass_of<Tensors>, detail::classify(all));
  detail::Executable::check(device, request);
  detail::validate(all, request.variant, config);
}

template <class Tensors>
void Plan<Tensors>::run(const Tensors& tensors, const RunOptions& options) const {
  const detail::Call all(tensors);
  const detail::Executable& executable = executable_->suited_to(all);
  executable.validate(all, *config_);
  if (!executable.may_go_without_workspace() || options.workspace.data != nullptr)
    return executable.run(all, *config_, options);
  RunOptions from_pool = options;
  from_pool.allocate = nullptr;
  executable.run_allocating(all, *config_, from_pool);
}

template <class Tensors>
std::size_t Plan<Tensors>::workspace_size(const Tensors& tensors) const {
  return workspace_size(tensors, {});
}

template <class Tensors>
std::size_t Plan<Tensors>::workspace_size(const Tensors& tensors, const RunOptions& options) const {
  const detail::Call all(tensors);
  const detail::Executable& executable = executable_->suited_to(all);
  executable.validate(all, *config_);
  return executable.workspace_size(all, *config_, options);
}

template <class Tensors>
const Schedule& Plan<Tensors>::schedule() const {
  return executable_->schedule();
}

template class Plan<ForwardTensors>;
template class Plan<BackwardTensors>;

ProblemClass classify(const ForwardTensors& tensors) { return detail::classify(detail::Call(tensors)); }
ProblemClass classify(const BackwardTensors& tensors) { return detail::classify(detail::Call(tensors)); }

std::vector<ProblemClass> classify_up_to(const ForwardTensors& largest) {
  return detail::classify_up_to(detail::Call(largest));
}
std::vector<ProblemClass> classify_up_to(const BackwardTensors& largest) {
  return detail::classify_up_to(detail::Call(largest));
}

void forward(const Device& device, const Config& config, const ForwardTensors& tensors, const RunOptions& options) {
  call(device, config, tensors, options);
}

void find_block_mask(const Device& device, const Config& config, const ForwardTensors& tensors,
                     const Tensor& block_mask, const RunOptions& options) {
  if (!block_mask.given() || tensors.extras.block_mask.given())
    refuse("find_block_mask needs a block mask to fill, and none among the extras");
  const detail::Call all(tensors, block_mask);
  detail::Request request(config, Pass::forward, detail::classify(all));
  request.variant.job = detail::Job::block_mask;
  call(device, request, all, config, options);
}

void backward(const Device& device, const Config& config, const BackwardTensors& tensors, const RunOptions& options) {
  call(device, config, tensors, options);
}

}  // namespace attnjit
