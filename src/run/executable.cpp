#include "run/executable.hpp"

#include <algorithm>
#include <array>

#include "attention/addressing/arguments.hpp"
#include "call/classify.hpp"
#include "call/deferred_request.hpp"
#include "call/stored_name.hpp"
#include "call/validate.hpp"
#include "ir/fragments.hpp"
#include "run/device_state.hpp"
#include "schedule/generated.hpp"
#include "stored/bundles.hpp"
#include "stored/tuning_file.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit::detail {
namespace {

// A call's inputs to the recipe start with these numbers. Each tensor's address, shape and strides follow them.
constexpr auto number_names = std::to_array<std::string_view>(
    {"multiprocessors", "workspace", name_of(TensorId::scale), "softcap", "window_left", "window_right", "chunk",
     "block_size", "dropout_scale", "dropout_threshold", name_of(TensorId::seed), name_of(TensorId::offset)});
constexpr int first_tensor_input = number_names.size();
constexpr int axes = attention::tensor_axes;
constexpr int inputs_per_tensor = 1 + 2 * axes;

std::array<ir::Word, number_names.size()> numbers(const DeviceInfo& device, const Config& config,
                                                  const RunOptions& options) {
  // A window, chunk or block that is longer than any sequence acts the same as one of `max_length`, and could overflow
  // in the kernel.
  const auto distance = [](int rows) { return std::min<ir::Word>(rows, max_length); };
  const int margin = options.multiprocessor_margin;
  if (margin < 0 || margin >= device.multiprocessors) {
    refuse("multiprocessor_margin is {}; {} has {} multiprocessors in use, so it must be from 0 to {}", margin,
           device.name, device.multiprocessors, device.multiprocessors - 1);
  }
  return {device.multiprocessors - margin,
          reinterpret_cast<ir::Word>(options.workspace.data),
          ir::to_word(scale_of(config)),
          ir::to_word(config.softcap),
          distance(config.mask.window.left),
          distance(config.mask.window.right),
          distance(config.mask.chunk),
          distance(config.mask.block_size),
          ir::to_word(1 / (1 - config.dropout)),
          static_cast<std::int32_t>(static_cast<std::uint32_t>(config.dropout * 0x1p32F)),
          static_cast<ir::Word>(options.seed),
          static_cast<ir::Word>(options.offset)};
}

int place_of_input(const std::string& input, CallTensors signature) {
  if (const auto* number = std::ranges::find(number_names, input); number != number_names.end())
    return static_cast<int>(number - number_names.begin());
  for (int tensor = 0; tensor < std::ssize(signature); ++tensor) {
    const std::string name(name_of(signature[tensor].id));
    const int first = first_tensor_input + tensor * inputs_per_tensor;
    if (input == name + ".data") return first;
    for (int axis = 0; axis < axes && input.starts_with(name); ++axis) {
      if (input == fmt::format("{}.shape.{}", name, axis)) return first + 1 + axis;
      if (input == fmt::format("{}.stride.{}", name, axis)) return first + 1 + axes + axis;
    }
  }
  internal_error("no part of a call is named {}", input);
}

void write_inputs(const NamedTensor& tensor, CallTensors all, std::span<ir::Word> inputs) {
  const ConstTensor& view = tensor.view;
  const bool empty = tensor.empty();
  // TMA needs real memory behind a tensor map even if it reads none of it, so an empty tensor borrows an address.
  const auto lender = empty && view.given() ? std::ranges::find(all, false, &NamedTensor::empty) : all.end();
  inputs[0] = reinterpret_cast<ir::Word>(lender == all.end() ? view.data : lender->view.data);
  for (int axis = 0; axis < axes; ++axis) {
    inputs[1 + axis] = tensor.length(axis);
    inputs[1 + axes + axis] = empty ? 0 : tensor.stride(axis) * size_of(view.dtype);
  }
}

bool has_tensor_maps(const ir::Program& program) {
  return std::ranges::any_of(program.kernels, [](const ir::Kernel& kernel) {
    return std::ranges::any_of(kernel.parameters,
                               [](const ir::Parameter& parameter) { return parameter.map.has_value(); });
  });
}

std::shared_ptr<const BundledPlan> usable_bundled(const Device& device, const Request& request) {
  const auto bundled = find_bundled(request, device.info().target);
  return bundled && has_tensor_maps(bundled->program) && !usable_target(device).has(ir::Feature::tma) ? nullptr
                                                                                                      : bundled;
}

// Returns the request's plan from a bundle, or null if it has to be compiled. Throws UsageError if it has to be, but
// compiling is forbidden.
std::shared_ptr<const BundledPlan> from_bundle(const Device& device, const Request& request) {
  const auto bundled = usable_bundled(device, request);
  if (!bundled) check_may_compile(request, device.info().target);
  // The simulator can't run a bundle's binaries, so it generates the program anyway. It still refuses whatever a GPU of
  // its target would.
  return device.info().simulated ? nullptr : bundled;
}

// Where compiling is forbidden, a call can do with a plan that is slower for it: one that assumes less, or that differs
// in having few queries or in its hints. This returns such a plan's request, if it is in memory or in a bundle.
std::optional<Request> ready_twin(const Device& device, Request request) {
  if (may_compile()) return std::nullopt;
  std::vector<Request> twins = serving_requests(request);
  request.few_queries = true;
  twins.push_back(request);
  for (const Request& twin : twins) {
    if (std::optional<Request> held = DeviceState::of(device).plans.with_any_hints(twin)) return held;
    if (usable_bundled(device, twin)) return twin;
  }
  return std::nullopt;
}

Request tuned_for(const Device& device, const Request& request) {
  return tuned(request, usable_target(device), device.info().model);
}

std::shared_ptr<Executable> obtain(const Device& device, const Request& request, CallTensors signature) {
  const auto bundled = from_bundle(device, request);
  if (!bundled) return Executable::compile(device, tuned_for(device, request), signature);
  log("from a bundle: " + bundled->program.description);
  try {
    return std::make_shared<Executable>(*DeviceState::of(device).device, request.variant, bundled->program,
                                        bundled->binary, bundled->schedule, signature);
  } catch (const DeviceError& error) {
    device_error("{}. It is from a bundle, which needs a GPU of its very target, and a driver as new as its compiler",
                 error.what());
  }
}

}  // namespace

Executable::Executable(runtime::Device& device, const attention::Variant& variant, const ir::Program& program,
                       std::string binary, Schedule schedule, CallTensors signature)
    : device_(device),
      variant_(variant),
      schedule_(std::move(schedule)),
      recipe_(program.recipe, [&](const std::string& input) { return place_of_input(input, signature); }),
      workspace_bytes_(program.workspace_bytes),
      module_(device.load(program, std::move(binary))) {
  variant_.lacks_bias_kernel = std::ranges::count(program.kernels, attention::bias_kernel_name, &ir::Kernel::name) == 0;
}

std::shared_ptr<Executable> Executable::compile(const Device& device, const Request& request, CallTensors signature) {
  const Stopwatch stopwatch;
  const Generated generated(request, usable_target(device));
  log(fmt::format("generated in {:.1f} ms: {}", stopwatch.milliseconds(), generated.program.description));
  if (request.has_schedule() && request.schedule == Schedule{})
    log(fmt::format("the default tiles are as they are because {}", generated.default_reason));
  runtime::Device& on = *DeviceState::of(device).device;
  return std::make_shared<Executable>(on, request.variant, generated.program, on.compile(generated.program),
                                      generated.schedule, signature);
}

std::shared_ptr<const Executable> Executable::prepare(const Device& device, const Request& request,
                                                      CallTensors signature) try {
  return DeviceState::of(device).plans.get(request, [&] { return obtain(device, request, signature); });
} catch (const UsageError&) {
  const std::optional<Request> twin = ready_twin(device, request);
  if (!twin) throw;
  return DeviceState::of(device).plans.get(*twin, [&] { return obtain(device, *twin, signature); });
}

void Executable::record(const Request& request, CallTensors signature) const {
  if (recorded_.test()) return;
  DeferredRequest::record(request, signature);
  recorded_.test_and_set();
}

std::shared_ptr<const Executable> Executable::find(const Device& device, const Request& request,
                                                   CallTensors signature) {
  auto executable = prepare(device, request, signature);
  executable->record(request, signature);
  return executable;
}

std::shared_ptr<const Executable> Executable::find_for_holding(const Device& device, const Request& request,
                                                               CallTensors signature) {
  auto executable = find(device, request, signature);
  if (!request.variant.values_in_keys && !request.variant.large_pool) return executable;
  Request general = request;
  general.variant.values_in_keys = general.variant.large_pool = general.large_groups = false;
  std::call_once(executable->generalised_, [&] {
    try {
      executable->general_ = find(device, general, signature);
    } catch (const UsageError& error) {
      log(fmt::format("the plan will take only tensors of its own class, because {}", error.what()));
    }
  });
  return executable;
}

const Executable& Executable::suited_to(CallTensors tensors) const {
  if (!general_) return *this;
  const bool suits =
      (!variant_.values_in_keys || has_values_in_keys(tensors)) && (!variant_.large_pool || suits_large_pool(tensors));
  return suits ? *this : *general_;
}

void Executable::check(const Device& device, const Request& request) {
  PlanCache& plans = DeviceState::of(device).plans;
  if (plans.contains(request) || ready_twin(device, request) || from_bundle(device, request)) return;
  plans.check_once(request, [&] { return Generated(tuned_for(device, request), usable_target(device)); });
}

ir::RecipeValues Executable::evaluate(CallTensors tensors, const Config& config, const RunOptions& options) const {
  std::array<ir::Word, first_tensor_input + max_call_tensors * inputs_per_tensor> inputs;
  std::ranges::copy(numbers(device_.info(), config, options), inputs.begin());
  for (std::size_t n = 0; n < tensors.size(); ++n) {
    // The recipe doesn't read the extras that the plan was built without, so their inputs are left unset.
    if (tensors[n].role.presence == Presence::extra && !tensors[n].view.given()) continue;
    write_inputs(tensors[n], tensors, std::span(inputs).subspan(first_tensor_input + n * inputs_per_tensor));
  }
  return {recipe_, inputs};
}

void Executable::validate(CallTensors tensors, const Config& config) const {
  detail::validate(tensors, variant_, config);
}

std::size_t Executable::workspace_size(CallTensors tensors, const Config& config, const RunOptions& options) const {
  return evaluate(tensors, config, options)(workspace_bytes_);
}

void Executable::run_allocating(CallTensors tensors, const Config& config, const RunOptions& options) const {
  const bool offered = options.workspace.data != nullptr || options.workspace.size > 0;
  const std::size_t bytes = offered || workspace_bytes_.is_constant() ? 0 : workspace_size(tensors, config, options);
  if (bytes == 0) return run(tensors, config, options);
  const std::shared_ptr<void> memory = options.allocate ? nullptr : device_.allocate_on(options.stream, bytes);
  RunOptions with_memory = options;
  with_memory.workspace = {options.allocate ? options.allocate(bytes) : memory.get(), bytes};
  run(tensors, config, with_memory);
}

void Executable::run(CallTensors tensors, const Config& config, const RunOptions& options) const {
  // This is not a part of `validate`, since one buffer may stand in for both while nothing is launched.
  if (!variant_.joined_gradients && variant_.job == Job::backward && has_joined_gradients(tensors) &&
      !entry_of(tensors, TensorId::dv).empty()) {
    refuse(
        "dv is a view of dk, which needs a plan for latent attention: v must be a view of over 384 columns of k, and "
        "the call must have key_indices or a head dim over 512");
  }
  const Workspace& workspace = options.workspace;
  const ir::RecipeValues values = evaluate(tensors, config, options);
  const auto needed = static_cast<std::size_t>(values(workspace_bytes_));
  const auto start = reinterpret_cast<std::uintptr_t>(workspace.data);
  if (needed > 0 && (workspace.size < needed || start == 0 || start % ir::chunk_bytes != 0)) {
    refuse("the workspace has {} bytes at {}; this call needs {} bytes at a multiple of 16", workspace.size,
           workspace.data, needed);
  }
  // Only the simulator checks accesses, so a GPU needs no list of the call's memory.
  if (!device_.info().simulated) return launch(values, {}, options.stream);
  std::array<runtime::Region, max_call_tensors + 1> regions;
  for (std::size_t n = 0; n < tensors.size(); ++n) regions[n] = tensors[n].region();
  regions[tensors.size()] = {"the workspace", start, start + needed, true};
  launch(values, std::span(regions).first(tensors.size() + 1), options.stream);
}

void Executable::launch(const ir::RecipeValues& values, std::span<const runtime::Region> regions, Stream stream) const {
  const auto work = [&] { module_->launch(values, regions, stream); };
  launches_ ? launches_->add(device_, stream, work) : work();
}

}  // namespace attnjit::detail
