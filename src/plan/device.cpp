#include "attnjit/device.hpp"

#include <charconv>
#include <tuple>

#include "plan/device_state.hpp"
#include "runtime/cuda/device.hpp"
#include "runtime/sim/device.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace attnjit {
namespace {

constexpr std::string_view default_simulated_target = "sm_90a";

std::unique_ptr<runtime::Device> open_gpu(std::string_view number, const DeviceOptions& options) {
  int ordinal = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), ordinal);
  if (!number.empty() && (error != std::errc() || end != number.data() + number.size() || ordinal < 0)) {
    refuse("'{}' is not the number of a GPU; write cuda:0, cuda:1 and so on", number);
  }
  if (options.multiprocessors) refuse("multiprocessors can only be set for the simulator, such as sim:sm_90a");
  return cuda::open_device(ordinal, options.target);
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
  if (name.empty()) return cuda::count_devices() > 0 ? open_gpu("", options) : open_simulator("", options);
  const std::string_view kind = name.substr(0, name.find(':'));
  const std::string_view rest = name.substr(std::min(kind.size() + 1, name.size()));
  if (is_one_of(kind, "cuda")) return open_gpu(rest, options);
  if (is_one_of(kind, "sim")) return open_simulator(rest, options);
  refuse("unknown device '{}'; use cuda:N or sim:TARGET, such as cuda:0 or sim:sm_90a", name);
}

}  // namespace

Device Device::open(std::string_view name, const DeviceOptions& options) {
  // Never destroyed: at exit the driver may be gone before us.
  static auto& states = *new runtime::MemoryCache<std::tuple<std::string, Target, int>, detail::DeviceState>;
  std::unique_ptr<runtime::Device> device = open_by_name(name, options);
  const DeviceInfo& info = device->info();
  return Device(*states.get({info.name, info.target, info.multiprocessors},
                            [&] { return std::make_shared<detail::DeviceState>(std::move(device)); }));
}

std::vector<DeviceInfo> Device::list() {
  std::vector<DeviceInfo> devices;
  for (int ordinal = 0, count = cuda::count_devices(); ordinal < count; ++ordinal) {
    try {
      devices.push_back(cuda::open_device(ordinal)->info());
    } catch (const DeviceError& error) {
      warn(error.what());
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
  if (bytes > 0) state_->device->upload(destination, source, bytes, stream);
}

void Device::download(void* destination, const void* source, std::size_t bytes, Stream stream) const {
  if (bytes > 0) state_->device->download(destination, source, bytes, stream);
}

void Device::synchronize(Stream stream) const { state_->device->synchronize(stream); }

double Device::time(const std::function<void()>& enqueue, Stream stream) const {
  return state_->device->time(enqueue, stream);
}

}  // namespace attnjit
