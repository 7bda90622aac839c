#include "emitters/amdgcn/emit.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "attnjit/version.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace attnjit::amdgcn {
namespace {

namespace fs = std::filesystem;

// Finds the folder of the program or the shared library that holds this code.
fs::path own_folder() {
  Dl_info found{};
  const bool named =
      dladdr(back_end_symbol, &found) != 0 && std::string_view(found.dli_fname).find(".so") != std::string_view::npos;
  std::error_code ignored;
  return fs::canonical(named ? found.dli_fname : "/proc/self/exe", ignored).parent_path();
}

std::vector<fs::path> candidates() {
  if (const auto chosen = environment("ATTNJIT_LLVM_LIBRARY")) return {*chosen};
  const fs::path name = "libattnjit_llvm.so";
  const fs::path own = own_folder();
  const fs::path above = own.parent_path();
  return {own / name, own / "lib" / name, above / "lib" / name, above / ATTNJIT_LIBDIR / name,
          ATTNJIT_INSTALLED_LIBDIR / name};
}

const BackEnd& load() {
  for (const fs::path& path : candidates()) {
    std::error_code ignored;
    if (!fs::exists(path, ignored)) continue;
    void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    const auto* found = library == nullptr ? nullptr : static_cast<const BackEnd*>(dlsym(library, back_end_symbol));
    if (found == nullptr) device_error("can't load the back end for AMD GPUs: {}", dlerror());
    if (found->attnjit_version != version()) {
      device_error("{} belongs to attnjit {}, not {}", path.string(), found->attnjit_version, version());
    }
    return *found;
  }
  device_error(
      "code for AMD GPUs needs {}. With a wheel, install attnjit[amd]. From source, install llvm-22-dev, liblld-22-dev "
      "and libzstd-dev, and build attnjit again. If you have it elsewhere, set ATTNJIT_LLVM_LIBRARY",
      candidates().front().filename().string());
}

const BackEnd& back_end() {
  static const BackEnd& loaded = load();
  return loaded;
}

}  // namespace

std::string emit(const ir::Program& program, Form form) {
  std::string output;
  if (!back_end().emit(program, form, output)) device_error("LLVM failed on {}: {}", program.description, output);
  return output;
}

std::string compiler_version() { return fmt::format("LLVM {}", back_end().llvm_version); }

}  // namespace attnjit::amdgcn
