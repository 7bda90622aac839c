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

// A call's inputs to its recipe are these, then for each tensor its address, its shape and its strides.
enum CallInput : std::uint8_t { scale_input, multiprocessors_input, workspace_input, first_tensor_input };
constexpr int axes = 4;
constexpr int inputs_per_tensor = 1 + 2 * axes;

int place_of_input(const std::string& input, plan::CallTensors signature) {
  if (input == "scale") return scale_input;
  if (input == "multiprocessors") return multiprocessors_input;
  if (input == "workspace") return workspace_input;
  for (int tensor = 0; tensor < std::ssize(signature); ++tensor) {
    const std::string name(signature[tensor].name);
    const int first = first_tensor_input + tensor * inputs_per_tensor;
    if (input == name + ".data") return first;
    if (input.starts_with(name + ".shape.")) return first + 1 + (input.back() - '0');
    if (input.starts_with(name + ".stride.")) return first + 1 + axes + (input.back() - '0');
  }
  internal_error("no part of a call is named {}", input);
}

void write_inputs(const plan::NamedTensor& tensor, plan::CallTensors all, std::span<ir::Word> inputs) {
  const ConstTensor& view = tensor.view;
  const bool empty = tensor.empty();
  // TMA needs real memory behind a tensor map even if it reads none of it, so an empty tensor borrows an address.
  const auto lender = empty && view.given() ? std::ranges::find(all, false, &plan::NamedTensor::empty) : all.end();
  inputs[0] = reinterpret_cast<ir::Word>(lender == all.end() ? view.data : lender->view.data);
  for (int axis = 0; axis < axes; ++axis) {
    inputs[1 + axis] = view.shape[axis];
    // Frameworks leave any number in a stride that is never used.
    inputs[1 + axes + axis] = empty || view.shape[axis] < 2 ? 0 : view.strides[axis] * size_of(view.dtype);
  }
}

}  // namespace

Executable::Executable(runtime::Device& device, const attention::Variant& variant, const Generated& generated,
                       plan::CallTensors signature)
    : device_(device),
      variant_(variant),
      schedule_(generated.schedule),
      recipe_(generated.program.recipe, [&](const std::string& input) { return place_of_input(input, signature); }),
      workspace_bytes_(generated.program.workspace_bytes),
      module_(device.load(generated.program)) {}

std::shared_ptr<const Executable> Executable::find(const Device& device, const plan::Request& request,
                                                   plan::CallTensors signature) {
  DeviceState& state = DeviceState::of(device);
  return state.executables.get(request, [&] {
    const Stopwatch stopwatch;
    const Generated generated(request, device.info().target);
    log(fmt::format("generated in {:.1f} ms: {}", stopwatch.milliseconds(), generated.program.description));
    return std::make_shared<const Executable>(*state.device, request.variant, generated, signature);
  });
}

ir::RecipeValues Executable::evaluate(plan::CallTensors tensors, float scale, const Workspace& workspace) const {
  plan::validate(tensors, variant_.dtype, variant_.head_dim, variant_.strides);
  std::array<ir::Word, first_tensor_input + plan::max_call_tensors * inputs_per_tensor> inputs;
  inputs[scale_input] = ir::to_word(scale);
  inputs[multiprocessors_input] = device_.info().multiprocessors;
  inputs[workspace_input] = reinterpret_cast<ir::Word>(workspace.data);
  for (std::size_t n = 0; n < tensors.size(); ++n) {
    write_inputs(tensors[n], tensors, std::span(inputs).subspan(first_tensor_input + n * inputs_per_tensor));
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
