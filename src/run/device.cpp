#include "attnjit/device.hpp"

#include <array>
#include <charconv>
#include <tuple>

#include "run/device_state.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/hip/device.hpp"
#include "runtime/sim/device.hpp"
#include "support/log.hpp"
#include "support/settings.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

constexpr std::string_view default_simulated_target = "sm_90a";

struct GpuRuntime {
  std::string_view name;
  int (*count)();
  std::unique_ptr<runtime::Device> (*open)(int, std::optional<Target>);
};

constexpr std::array gpu_runtimes{GpuRuntime{"cuda", cuda::count_devices, cuda::open_device},
                                  GpuRuntime{"hip", hip::count_devices, hip::open_device}};

std::unique_ptr<runtime::Device> open_gpu(const GpuRuntime& runtime, std::string_view number,
                                          const DeviceOptions& options) {
  int ordinal = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), ordinal);
  if (!number.empty() && (error != std::errc() || end != number.data() + number.size() || ordinal < 0)) {
    refuse("'{0}' is not the number of a GPU; write {1}:0, {1}:1 and so on", number, runtime.name);
  }
  if (options.multiprocessors)
    refuse("multiprocessors can only be set for the simulator, such as sim:sm_90a; on a GPU, set a margin");
  return runtime.open(ordinal, options.target);
}

std::unique_ptr<runtime::Device> open_simulator(std::string_view name, const DeviceOptions& options) {
  const Target target =
      name.empty() ? options.target.value_or(Target::parse(default_simulated_target)) : Target::parse(name);
  if (options.target && options.target != target) {
    refuse("sim:{} can't run target {}; use sim:{}", target.name(), options.target->name(), options.target->name());
  }
  return sim::open_device(target, options.multiprocessors.value_or(sim::default_multiprocessors));
}

std::unique_ptr<runtime::Device> open_by_name(std::string_view name, const DeviceOptions& options) {
  const std::string_view kind = name.substr(0, name.find(':'));
  const std::string_view rest = name.substr(std::min(kind.size() + 1, name.size()));
  for (const GpuRuntime& runtime : gpu_runtimes) {
    if (name.empty() ? runtime.count() > 0 : is_one_of(kind, runtime.name)) return open_gpu(runtime, rest, options);
  }
  if (name.empty() || is_one_of(kind, "sim")) return open_simulator(rest, options);
  refuse("unknown device '{}'; use cuda:N, hip:N or sim:TARGET, such as cuda:0 or sim:sm_90a", name);
}

void leave_margin(runtime::Device& device, const DeviceOptions& options) {
  constexpr const char* variable = "ATTNJIT_MULTIPROCESSOR_MARGIN";
  const DeviceInfo& info = device.info();
  std::int64_t margin = options.multiprocessor_margin.value_or(0);
  if (!options.multiprocessor_margin && !info.simulated) margin = environment_count(variable, "multiprocessors", 0);
  if (margin < 0 || margin >= info.multiprocessors) {
    refuse("{} is {}; {} has {} multiprocessors, so it must be from 0 to {}",
           options.multiprocessor_margin ? "the multiprocessor margin" : variable, margin, info.name,
           info.multiprocessors, info.multiprocessors - 1);
  }
  device.leave_free(static_cast<int>(margin));
}

}  // namespace

Device Device::open(std::string_view name, const DeviceOptions& options) {
  // The devices' states are never destroyed, since at exit the driver may already have been unloaded.
  static auto& states = *new runtime::MemoryCache<std::tuple<std::string, Target, int>, detail::DeviceState>;
  std::unique_ptr<runtime::Device> device = open_by_name(name, options);
  leave_margin(*device, options);
  const DeviceInfo& info = device->info();
  return Device(*states.get({info.name, info.target, info.multiprocessors},
                            [&] { return std::make_shared<detail::DeviceState>(std::move(device)); }));
}

std::vector<DeviceInfo> Device::list() {
  std::vector<DeviceInfo> devices;
  for (const GpuRuntime& runtime : gpu_runtimes) {
    for (int ordinal = 0, count = runtime.count(); ordinal < count; ++ordinal) {
      try {
        devices.push_back(runtime.open(ordinal, {})->info());
      } catch (const DeviceError& error) {
        warn(error.what());
      }
    }
  }
  for (const Target target : Target::all()) devices.push_back(sim::open_device(target)->info());
  return devices;
}

const DeviceInfo& Device::info() const { return state_->device->info(); }

Buffer Device::allocate(std::size_t bytes) const {
  return {bytes == 0 ? nullptr : state_->device->allocate(bytes), bytes};
}

void Device::upload(void* destination, const void* source, std::size_t bytes, Stream stream) const {
  if (bytes > 0) state_->device->copy(destination, source, bytes, stream);
}

void Device::download(void* destination, const void* source, std::size_t bytes, Stream stream) const {
  if (bytes > 0) state_->device->copy(destination, source, bytes, stream);
}

std::map<std::string, BankCycles> Device::take_bank_cycles() const { return state_->device->take_bank_cycles(); }

void Device::synchronize(Stream stream) const { state_->device->synchronize(stream); }

double Device::time(const std::function<void()>& enqueue, Stream stream) const {
  return state_->device->time(enqueue, stream);
}

}  // namespace attnjit
