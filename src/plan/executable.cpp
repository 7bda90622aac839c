#include "plan/executable.hpp"

#include <algorithm>
#include <array>

#include "ir/fragments.hpp"
#include "plan/device_state.hpp"
#include "plan/generated.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit::detail {
namespace {

// TMA needs real memory behind a tensor map even if it reads none of it, so an empty tensor borrows an address.
ir::Word address_of(const plan::NamedTensor& tensor, plan::CallTensors all) {
  if (!tensor.view.given()) return 0;
  const auto lender = tensor.empty() ? std::ranges::find(all, false, &plan::NamedTensor::empty) : all.end();
  return reinterpret_cast<ir::Word>((lender == all.end() ? tensor : *lender).view.data);
}

// Frameworks leave any number in a stride that is never used.
ir::Word stride_of(const plan::NamedTensor& tensor, int axis) {
  return tensor.view.shape[axis] < 2 || tensor.empty() ? 0 : tensor.view.strides[axis] * size_of(tensor.view.dtype);
}

}  // namespace

Executable::Executable(runtime::Device& device, const plan::Request& request, plan::CallTensors signature)
    : device_(device), variant_(request.variant) {
  const Stopwatch stopwatch;
  Generated generated(request, device.info().target);
  log(fmt::format("generated in {:.1f} ms: {}", stopwatch.milliseconds(), generated.program.description));
  module_ = device.load(generated.program);
  schedule_ = std::move(generated.schedule);
  recipe_ = std::move(generated.program.recipe);
  workspace_bytes_ = generated.program.workspace_bytes;
  for (const ir::Parameter& input : recipe_.parameters) bindings_.push_back(bind(input.name, signature));
}

std::shared_ptr<const Executable> Executable::find(const Device& device, const plan::Request& request,
                                                   plan::CallTensors signature) {
  DeviceState& state = DeviceState::of(device);
  return state.executables.get(request,
                               [&] { return std::make_shared<const Executable>(*state.device, request, signature); });
}

Executable::Binding Executable::bind(const std::string& input, plan::CallTensors signature) {
  if (input == "scale") return {Source::scale};
  if (input == "multiprocessors") return {Source::multiprocessors};
  if (input == "workspace") return {Source::workspace};
  for (int tensor = 0; tensor < std::ssize(signature); ++tensor) {
    const std::string name(signature[tensor].name);
    if (input == name + ".data") return {Source::data, tensor};
    if (input.starts_with(name + ".shape.")) return {Source::shape, tensor, input.back() - '0'};
    if (input.starts_with(name + ".stride.")) return {Source::stride, tensor, input.back() - '0'};
  }
  internal_error("no part of a call is named {}", input);
}

ir::RecipeValues Executable::evaluate(plan::CallTensors tensors, float scale, const Workspace& workspace) const {
  plan::validate(tensors, variant_.dtype, variant_.head_dim, variant_.strides);
  std::array<ir::Word, ir::RecipeValues::capacity> inputs;
  for (std::size_t n = 0; n < bindings_.size(); ++n) {
    const Binding& binding = bindings_[n];
    const plan::NamedTensor& tensor = tensors[binding.tensor];
    switch (binding.source) {
      case Source::data: inputs[n] = address_of(tensor, tensors); break;
      case Source::shape: inputs[n] = tensor.view.shape[binding.axis]; break;
      case Source::stride: inputs[n] = stride_of(tensor, binding.axis); break;
      case Source::scale: inputs[n] = ir::to_word(scale); break;
      case Source::multiprocessors: inputs[n] = device_.info().multiprocessors; break;
      case Source::workspace: inputs[n] = reinterpret_cast<ir::Word>(workspace.data); break;
    }
  }
  return {recipe_, inputs};
}

std::size_t Executable::workspace_size(plan::CallTensors tensors) const {
  return evaluate(tensors, 1, {})(workspace_bytes_);
}

void Executable::run_allocating(plan::CallTensors tensors, float scale, const RunOptions& options) const {
  const bool offered = options.workspace.data != nullptr || options.workspace.size > 0;
  const std::size_t bytes = offered || workspace_bytes_.is_constant() ? 0 : workspace_size(tensors);
  if (bytes == 0) return run(tensors, scale, options);
  const std::shared_ptr<void> memory = device_.allocate_on(options.stream, bytes);
  run(tensors, scale, {.stream = options.stream, .workspace = {memory.get(), bytes}});
}

void Executable::run(plan::CallTensors tensors, float scale, const RunOptions& options) const {
  const Workspace& workspace = options.workspace;
  const ir::RecipeValues values = evaluate(tensors, scale, workspace);
  const auto needed = static_cast<std::size_t>(values(workspace_bytes_));
  const auto start = reinterpret_cast<std::uintptr_t>(workspace.data);
  if (needed > 0 && (workspace.size < needed || start == 0 || start % ir::chunk_bytes != 0)) {
    refuse("the workspace has {} bytes at {}; this call needs {} bytes at a multiple of 16", workspace.size,
           workspace.data, needed);
  }
  // Only the simulator checks accesses.
  if (!device_.info().simulated) return module_->launch(values, {}, options.stream);
  std::array<runtime::Region, plan::max_call_tensors + 1> regions;
  for (std::size_t n = 0; n < tensors.size(); ++n) regions[n] = tensors[n].region();
  regions[tensors.size()] = {"the workspace", start, start + needed, true};
  module_->launch(values, std::span(regions).first(tensors.size() + 1), options.stream);
}

}  // namespace attnjit::detail
