#include "runtime/hip/api.hpp"

#include <dlfcn.h>

#include "runtime/vendor_library.hpp"
#include "support/error.hpp"

namespace attnjit::hip {
namespace {

// A framework's streams and memory belong to the copy of HIP that it has loaded, so a copy that is already loaded is
// preferred to any other.
void* open_library() {
  std::string fault;
  for (const int already_loaded : {RTLD_NOLOAD, 0}) {
    for (const char* name : {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"}) {
      if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL | already_loaded)) return library;
      const char* cause = dlerror();
      if (fault.empty() && cause != nullptr && !runtime::is_absent(name, cause)) fault = cause;
    }
  }
  if (!fault.empty()) device_error("the HIP runtime can't be loaded: {}", fault);
  throw runtime::NoGpu(
      "no HIP runtime: libamdhip64.so is not found. Install ROCm; the simulator (device sim:gfx942) needs no GPU");
}

Api load() {
  void* library = open_library();
  const auto look_up = [library]<class Function>(const char* symbol, Function& function) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (function == nullptr) device_error("the HIP runtime lacks {}; attnjit needs a newer ROCm", symbol);
  };
  Api loaded;
#define ATTNJIT_LOOK_UP(name, vendor_name, parameters) look_up(#vendor_name, loaded.name);
  ATTNJIT_HIP_FUNCTIONS(ATTNJIT_LOOK_UP)
#undef ATTNJIT_LOOK_UP
  look_up("hipGetErrorName", loaded.error_name);
  if (dlsym(library, properties_since_6.function) == nullptr) loaded.properties_layout = properties_before_6;
  look_up(loaded.properties_layout.function, loaded.properties);
  if (const Status status = loaded.init(0); status != success) {
    const std::string message = fmt::format(
        "HIP found no usable GPU ({}); the simulator (device sim:gfx942) needs none", loaded.error_name(status));
    if (status == no_device || status == invalid_device) throw runtime::NoGpu(message);
    throw DeviceError(message);
  }
  return loaded;
}

}  // namespace

const Api& api() {
  static const Api loaded = load();
  return loaded;
}

void check(Status status, std::string_view doing) {
  if (status != success) device_error("HIP failed to {}: {}", doing, api().error_name(status));
}

DeviceScope::DeviceScope(int ordinal) : ordinal_(ordinal) {
  check(api().get_device(&previous_), "find the current device");
  if (previous_ != ordinal) check(api().set_device(ordinal), "select the device");
}

DeviceScope::~DeviceScope() {
  if (previous_ != ordinal_) api_.set_device(previous_);
}

}  // namespace attnjit::hip
