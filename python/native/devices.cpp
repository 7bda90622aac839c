#include "python/native/devices.hpp"

#include <map>
#include <mutex>

#include "attnjit/error.hpp"
#include "attnjit/target.hpp"
#include "ir/matrix_instructions.hpp"

namespace attnjit::python {
namespace {

// The mutex guards the two variables after it.
std::mutex mutex;
// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is too short to allocate.
std::string simulated_target = "sm_90a";
std::map<std::pair<Platform, int>, Device> devices;

}  // namespace

Device device_at(Platform platform, int ordinal) {
  const std::scoped_lock lock(mutex);
  if (const auto found = devices.find({platform, ordinal}); found != devices.end()) return found->second;
  const std::string name = platform == Platform::cpu
                               ? "sim:" + simulated_target
                               : (platform == Platform::cuda ? "cuda:" : "hip:") + std::to_string(ordinal);
  return devices.emplace(std::pair(platform, ordinal), Device::open(name)).first->second;
}

Device open_device(const std::string& name) { return name == "cpu" ? device_at(Platform::cpu, 0) : Device::open(name); }

bool can_open(std::string_view device) {
  try {
    Device::open(device);
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

int widest_head(const std::string& device, const std::string& dtype) {
  const ir::TargetInfo& target = ir::describe(open_device(device).info().target);
  const DType type = parse_dtype(dtype);
  if (!multiplies(target, type)) return 0;
  return type == DType::f32 || target.loads_through_registers() ? 256 : 512;
}

void set_simulated_target(std::string_view target) {
  const std::scoped_lock lock(mutex);
  simulated_target = Target::parse(target).name();
  devices.clear();
}

}  // namespace attnjit::python
