#include "runtime/cuda/compiler.hpp"

#include <dlfcn.h>

#include <memory>
#include <optional>

#include "runtime/cuda/driver.hpp"
#include "support/error.hpp"

namespace attnjit::cuda {
namespace {

struct Compiler {
  ATTNJIT_PTX_COMPILER_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)
};

std::optional<Compiler> load_compiler() {
  void* library = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  Compiler api;
#define ATTNJIT_LOOK_UP(name, vendor_name, parameters)                           \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #vendor_name)); \
  if (api.name == nullptr) return std::nullopt;
  ATTNJIT_PTX_COMPILER_FUNCTIONS(ATTNJIT_LOOK_UP)
#undef ATTNJIT_LOOK_UP
  return api;
}

const std::optional<Compiler>& compiler() {
  static const std::optional<Compiler> api = load_compiler();
  return api;
}

// Leaves room for the terminator that comes after a log.
std::string fetch(Handle job, Status (*get_size)(Handle, std::size_t*), const auto& get) {
  std::size_t size = 0;
  if (get_size(job, &size) != success) return {};
  std::string bytes(size + 1, '\0');
  return get(job, bytes.data()) == success ? bytes.substr(0, size) : "";
}

}  // namespace

bool can_compile() { return compiler().has_value(); }

std::string compile(const std::string& ptx, const std::string& gpu_name) {
  const std::optional<Compiler>& api = compiler();
  Handle job = nullptr;
  if (!api || api->create(&job, ptx.size(), ptx.c_str()) != success)
    device_error("the driver's compiler failed to start");
  const std::unique_ptr<Handle, Status (*)(Handle*)> owner(&job, api->destroy);
  const std::string option = "--gpu-name=" + gpu_name;
  const char* options = option.c_str();
  const Status status = api->compile(job, 1, &options);
  std::string binary = status == success ? fetch(job, api->binary_size, api->binary) : "";
  if (binary.empty()) {
    device_error("the driver's compiler failed with status {}: {}", status,
                 fetch(job, api->log_size, api->log).c_str());
  }
  return binary;
}

}  // namespace attnjit::cuda
