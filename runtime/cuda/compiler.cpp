#include "runtime/cuda/compiler.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>

#include "runtime/cuda/driver.hpp"
#include "support/error.hpp"
#include "support/hash.hpp"

namespace attnjit::cuda {
namespace {

struct Compiler {
  ATTNJIT_PTX_COMPILER_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)

  int cuda_version = 0;
  std::string identity;
};

// Identifies the library file that holds `symbol` by its name, its size and a hash of its start. The name usually ends
// in the release number, but a copy's need not; the start holds the build's identifier and the addresses of its
// symbols. The file's date is left out, so that machines with the same driver can share a cache.
std::string file_identity(void* symbol) {
  constexpr std::streamsize start_bytes = 65536;
  Dl_info found{};
  if (dladdr(symbol, &found) == 0) return {};
  std::error_code ignored;
  const auto file = std::filesystem::canonical(found.dli_fname, ignored);
  std::string start(start_bytes, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), start_bytes);
  return fmt::format("{} {} {}", file.filename().string(), std::filesystem::file_size(file, ignored), hash(start));
}

std::optional<Compiler> load_compiler() {
  void* library = dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  Compiler api;
#define ATTNJIT_LOOK_UP(name, vendor_name, parameters)                           \
  api.name = reinterpret_cast<decltype(api.name)>(dlsym(library, #vendor_name)); \
  if (api.name == nullptr) return std::nullopt;
  ATTNJIT_PTX_COMPILER_FUNCTIONS(ATTNJIT_LOOK_UP)
#undef ATTNJIT_LOOK_UP
  unsigned major = 0;
  unsigned minor = 0;
  if (api.get_version(&major, &minor) != success) return std::nullopt;
  api.cuda_version = static_cast<int>(10 * major + minor);
  api.identity = fmt::format("CUDA {}.{} {}", major, minor, file_identity(reinterpret_cast<void*>(api.compile)));
  return api;
}

const std::optional<Compiler>& compiler() {
  static const std::optional<Compiler> api = load_compiler();
  return api;
}

// Reads a job's binary or its log. The buffer has one spare byte, for the terminator that the compiler writes after a
// log.
std::string fetch(Handle job, Status (*get_size)(Handle, std::size_t*), const auto& get) {
  std::size_t size = 0;
  if (get_size(job, &size) != success) return {};
  std::string bytes(size + 1, '\0');
  return get(job, bytes.data()) == success ? bytes.substr(0, size) : "";
}

}  // namespace

std::optional<std::string> compiler_identity() {
  const std::optional<Compiler>& api = compiler();
  return api ? std::optional(api->identity) : std::nullopt;
}

int newest_cuda() {
  const std::optional<Compiler>& api = compiler();
  return api ? std::min(api->cuda_version, driver().cuda_version) : driver().cuda_version;
}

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
