// The functions of the C ABI. Each converts its arguments, calls the C++ API and turns exceptions into a status.
#include <variant>

#include "bindings/c_arguments.hpp"

using namespace attnjit;
using c::required;

// NOLINTBEGIN(readability-identifier-naming): these are the C names.
struct attnjit_device {
  Device device;
  std::string target;
};

struct attnjit_plan {
  std::variant<ForwardPlan, BackwardPlan> plan;
  Config config;
  std::string schedule;
};

struct attnjit_buffer {
  std::optional<Buffer> on_device{};
  mutable std::string on_host{};
};
// NOLINTEND(readability-identifier-naming)

namespace {

// The buffer has a fixed size, so that reporting a failure never allocates and can't itself fail.
thread_local std::array<char, 2048> last_error;

attnjit_status fail(attnjit_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

template <class Work>
attnjit_status guarded(Work work) noexcept try {
  work();
  return ATTNJIT_OK;
} catch (const UsageError& error) {
  return fail(ATTNJIT_USAGE_ERROR, error.what());
} catch (const InternalError& error) {
  return fail(ATTNJIT_INTERNAL_ERROR, error.what());
} catch (const Error& error) {
  return fail(ATTNJIT_DEVICE_ERROR, error.what());
} catch (const std::bad_alloc&) {
  return fail(ATTNJIT_OUT_OF_HOST_MEMORY, "out of host memory");
} catch (const std::exception& error) {
  return fail(ATTNJIT_INTERNAL_ERROR, error.what());
}

// Stores a new handle to what `make` returns. The handle is left null after a failure.
template <class Handle, class Make>
attnjit_status create(Handle** handle, Make make) {
  return guarded([&] {
    *required(handle, "the place for the result") = nullptr;
    *handle = new Handle(make());
  });
}

const Device& device_of(const attnjit_device* device) { return required(device, "device")->device; }

// Calls use(tensors) with `ForwardTensors` or `BackwardTensors`, whichever the pass takes.
template <class Use>
auto with_tensors(std::int64_t pass, const Config& config, tools::NamedCall call, Use use) {
  if (pass == ATTNJIT_FORWARD) return use(call.as<ForwardTensors>(config));
  if (pass == ATTNJIT_BACKWARD) return use(call.as<BackwardTensors>(config));
  throw UsageError("pass is " + std::to_string(pass) + "; it must be ATTNJIT_FORWARD or ATTNJIT_BACKWARD");
}

// Calls use(plan, tensors) with the C++ plan, and with the tensors in the struct that its pass takes.
template <class Use>
void with_plan(const attnjit_plan* plan, tools::NamedCall call, Use use) {
  const auto pass = static_cast<std::int64_t>(required(plan, "plan")->plan.index());
  with_tensors(pass, plan->config, std::move(call),
               [&]<class Tensors>(const Tensors& tensors) { use(std::get<Plan<Tensors>>(plan->plan), tensors); });
}

attnjit_plan compile(const Device& device, std::int32_t pass, const attnjit_config* partial, tools::NamedCall call) {
  const Config config = call.completed(c::config_of(partial));
  return with_tensors(pass, config, call, [&]<class Tensors>(const Tensors& tensors) {
    const auto plan = Plan<Tensors>::compile(device, config, classify(tensors));
    plan.workspace_size(tensors);
    return attnjit_plan{plan, config, to_string(plan.schedule())};
  });
}

}  // namespace

// NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it is a literal.
const char* attnjit_version() { return version().data(); }
const char* attnjit_last_error() { return last_error.data(); }

attnjit_status attnjit_device_open(const char* name, const char* target, attnjit_device** device) {
  const attnjit_device_options options{sizeof options, target, nullptr};
  return attnjit_device_open_with(name, &options, device);
}

attnjit_status attnjit_device_open_with(const char* name, const attnjit_device_options* options,
                                        attnjit_device** device) {
  return create(device, [&] {
    const Device opened = Device::open(c::text_of(name), c::options_of(options));
    return attnjit_device{opened, std::string(opened.info().target.name())};
  });
}

void attnjit_device_close(attnjit_device* device) { delete device; }

attnjit_status attnjit_device_get_info(const attnjit_device* device, attnjit_device_info* info) {
  return guarded([&] {
    const DeviceInfo& from = device_of(device).info();
    const attnjit_device_info all{c::size_tag(required(info, "info"), "info"),
                                  from.name.c_str(),
                                  from.model.c_str(),
                                  device->target.c_str(),
                                  from.multiprocessors,
                                  from.simulated ? 1 : 0};
    std::memset(info, 0, all.size);
    std::memcpy(info, &all, std::min(all.size, sizeof all));
  });
}

attnjit_status attnjit_list_devices(attnjit_buffer** names) {
  return create(names, [] {
    attnjit_buffer text;
    for (const DeviceInfo& info : Device::list()) text.on_host += info.name + '\n';
    return text;
  });
}

attnjit_status attnjit_allocate(const attnjit_device* device, size_t bytes, attnjit_buffer** buffer) {
  return create(buffer, [&] { return attnjit_buffer{.on_device = device_of(device).allocate(bytes)}; });
}

attnjit_status attnjit_upload(const attnjit_device* device, void* to, const void* from, size_t bytes, void* stream) {
  return guarded([&] {
    if (bytes > 0) device_of(device).upload(required(to, "to"), required(from, "from"), bytes, stream);
  });
}

attnjit_status attnjit_download(const attnjit_device* device, void* to, const void* from, size_t bytes, void* stream) {
  return guarded([&] {
    if (bytes > 0) device_of(device).download(required(to, "to"), required(from, "from"), bytes, stream);
  });
}

attnjit_status attnjit_synchronize(const attnjit_device* device, void* stream) {
  return guarded([&] { device_of(device).synchronize(stream); });
}

void* attnjit_buffer_data(const attnjit_buffer* buffer) {
  if (buffer == nullptr) return nullptr;
  return buffer->on_device ? buffer->on_device->data() : buffer->on_host.data();
}

size_t attnjit_buffer_size(const attnjit_buffer* buffer) {
  if (buffer == nullptr) return 0;
  return buffer->on_device ? buffer->on_device->size() : buffer->on_host.size();
}

void attnjit_buffer_free(attnjit_buffer* buffer) { delete buffer; }

attnjit_status attnjit_supports(const attnjit_device* device, int32_t pass, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count) {
  return guarded([&] {
    tools::NamedCall call = c::shapes_of(tensors, count);
    const Config whole = call.completed(c::config_of(config));
    with_tensors(pass, whole, call,
                 [&]<class Tensors>(const Tensors& all) { Plan<Tensors>::check(device_of(device), whole, all); });
  });
}

attnjit_status attnjit_forward(const attnjit_device* device, const attnjit_config* config,
                               const attnjit_tensor* tensors, size_t count, const attnjit_run_options* options) {
  return guarded(
      [&] { c::call_of(tensors, count).forward(device_of(device), c::config_of(config), c::options_of(options)); });
}

attnjit_status attnjit_backward(const attnjit_device* device, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count, const attnjit_run_options* options) {
  return guarded(
      [&] { c::call_of(tensors, count).backward(device_of(device), c::config_of(config), c::options_of(options)); });
}

attnjit_status attnjit_find_block_mask(const attnjit_device* device, const attnjit_config* config,
                                       const attnjit_tensor* tensors, size_t count,
                                       const attnjit_run_options* options) {
  return guarded([&] {
    c::call_of(tensors, count).find_block_mask(device_of(device), c::config_of(config), c::options_of(options));
  });
}

attnjit_status attnjit_merge(const attnjit_device* device, const attnjit_tensor* tensors, size_t count, void* stream) {
  return guarded([&] { c::call_of(tensors, count).merge(device_of(device), stream); });
}

attnjit_status attnjit_append(const attnjit_device* device, const attnjit_tensor* tensors, size_t count,
                              int32_t interleaved, void* stream) {
  return guarded([&] { c::call_of(tensors, count).append(device_of(device), {stream, interleaved != 0}); });
}

attnjit_status attnjit_plan_compile(const attnjit_device* device, int32_t pass, const attnjit_config* config,
                                    const attnjit_tensor* tensors, size_t count, attnjit_plan** plan) {
  return create(plan, [&] { return compile(device_of(device), pass, config, c::shapes_of(tensors, count)); });
}

attnjit_status attnjit_plan_workspace_size(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                           size_t* bytes) {
  return attnjit_plan_workspace_size_with(plan, tensors, count, nullptr, bytes);
}

attnjit_status attnjit_plan_workspace_size_with(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                                const attnjit_run_options* options, size_t* bytes) {
  return guarded([&] {
    with_plan(plan, c::shapes_of(tensors, count), [&](const auto& typed, const auto& all) {
      *required(bytes, "bytes") = typed.workspace_size(all, c::options_of(options));
    });
  });
}

attnjit_status attnjit_plan_run(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                const attnjit_run_options* options) {
  return guarded([&] {
    with_plan(plan, c::call_of(tensors, count),
              [&](const auto& typed, const auto& all) { typed.run(all, c::options_of(options)); });
  });
}

const char* attnjit_plan_schedule(const attnjit_plan* plan) { return plan == nullptr ? "" : plan->schedule.c_str(); }
void attnjit_plan_free(attnjit_plan* plan) { delete plan; }

attnjit_status attnjit_warm(const attnjit_device* device, const attnjit_config* config, const attnjit_tensor* tensors,
                            size_t count, int32_t interleaved) {
  return guarded([&] {
    const Device& on = device_of(device);
    warm(on, c::shapes_of(tensors, count).requests_up_to(on, {c::config_of(config)}, interleaved != 0));
  });
}

attnjit_status attnjit_tune(const attnjit_device* device, const attnjit_config* config, const attnjit_tensor* tensors,
                            size_t count, int32_t max_trials, void* stream, attnjit_buffer** schedule) {
  return create(schedule, [&] {
    const TuneOptions options{stream, max_trials == 0 ? TuneOptions{}.max_trials : max_trials};
    const Tuning tuning = c::call_of(tensors, count).tune(device_of(device), c::config_of(config), options);
    return attnjit_buffer{.on_host = to_string(tuning.schedule)};
  });
}

attnjit_status attnjit_generate(const char* target, int32_t pass, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count, const char* form, attnjit_buffer** code) {
  return create(code, [&] {
    const std::map<std::string, std::string (Code::*)() const> forms{
        {"text", &Code::text}, {"ir", &Code::ir}, {"isa", &Code::isa}, {"binary", &Code::binary}};
    const auto found = forms.find(c::text_of(form));
    if (found == forms.end()) throw UsageError("form is '" + c::text_of(form) + "'; use text, ir, isa or binary");
    tools::NamedCall call = c::shapes_of(tensors, count);
    const Config whole = call.completed(c::config_of(config));
    const ProblemClass problem = with_tensors(pass, whole, call, [](const auto& all) { return classify(all); });
    const Code generated = generate(whole, pass == ATTNJIT_FORWARD ? Pass::forward : Pass::backward,
                                    Target::parse(required(target, "target")), problem);
    return attnjit_buffer{.on_host = (generated.*found->second)()};
  });
}

attnjit_status attnjit_write_bundle(const char* file, const char* const* targets, size_t count, const char* tuned_for) {
  return guarded([&] {
    std::vector<Target> parsed;
    for (const char* target : std::span(required(targets, "targets"), count))
      parsed.push_back(Target::parse(required(target, "a target")));
    write_bundle(required(file, "file"), plans_requested(), parsed, {c::text_of(tuned_for)});
  });
}

attnjit_status attnjit_load_bundle(const char* file) {
  return guarded([&] { load_bundle(required(file, "file")); });
}
attnjit_status attnjit_allow_compiling(int32_t allowed) {
  return guarded([&] { allow_compiling(allowed != 0); });
}

attnjit_status attnjit_list_cache(attnjit_buffer** lines) {
  return create(lines, [] {
    attnjit_buffer text{.on_host = cache_directory().value_or("").string() + '\n'};
    for (const CacheEntry& entry : list_cache()) text.on_host += entry.key + ' ' + entry.description + '\n';
    return text;
  });
}

attnjit_status attnjit_clear_cache() { return guarded(clear_cache); }
