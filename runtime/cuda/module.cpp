#include "runtime/cuda/module.hpp"

#include <array>

#include "emitters/ptx/emit.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/cuda/compiler.hpp"
#include "runtime/cuda/tensor_maps.hpp"
#include "runtime/parameters.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit::cuda {
namespace {

using runtime::max_parameters;

constexpr std::size_t max_maps = runtime::max_parameter_bytes / ptx::tensor_map_bytes;
// Before CUDA 12.3, a graph can't hold a kernel that starts while the one before it is still running.
constexpr int cuda_for_early_starts_in_graphs = 123;

struct Unload {
  void operator()(Handle library) const {
    const OutsideCapture outside;
    driver().unload_library(library);
  }
};

// The code is loaded as a CUDA library and not as a CUDA module, because a library serves every context of the process.
class CudaModule final : public runtime::Module {
 public:
  CudaModule(const Gpu& gpu, const ir::Program& program, std::string binary) : gpu_(gpu), binary_(std::move(binary)) {
    Handle library = nullptr;
    check(driver().load_library(&library, binary_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0), "load the kernel");
    library_.reset(library);
    for (const ir::Kernel& kernel : program.kernels) add(kernel);
  }

  void launch(const ir::RecipeValues& values, std::span<const runtime::Region> /*regions*/,
              Stream stream) const override {
    const ContextScope context(gpu_);
    const bool at_home = ContextScope::id() == home_;
    const bool allows_early = driver().cuda_version >= cuda_for_early_starts_in_graphs || !is_capturing(stream);
    const auto value_of = [&](const ir::Operand& operand) { return static_cast<std::uint64_t>(values(operand)); };
    for (const Entry& entry : entries_) {
      const auto blocks = static_cast<unsigned>(values(entry.blocks));
      if (blocks == 0) continue;
      std::array<ir::Word, max_parameters> numbers;
      std::array<EncodedMap, max_maps> maps;
      std::array<void*, max_parameters> pointers;
      EncodedMap* map = maps.data();
      for (std::size_t n = 0; n < entry.parameters.size(); ++n) {
        const ir::Parameter& parameter = entry.parameters[n];
        if (parameter.map) {
          check(encode(parameter.map->transform(value_of), *map), "describe a tensor to TMA");
          pointers[n] = map++;
        } else {
          numbers[n] = values(parameter.source);
          pointers[n] = &numbers[n];
        }
      }
      LaunchAttribute early{may_start_early, {1}};
      const LaunchConfig config{{blocks, 1, 1},
                                {entry.threads, 1, 1},
                                entry.shared_bytes,
                                stream,
                                &early,
                                entry.starts_early && allows_early ? 1U : 0U};
      check(driver().launch(&config, at_home ? entry.function : entry.kernel, pointers.data(), nullptr),
            "launch the kernel");
    }
  }

 private:
  struct Entry {
    Handle kernel;
    /// The kernel's handle in the context that loaded it. Launching through it spares the driver a lookup.
    Handle function;
    std::vector<ir::Parameter> parameters;
    ir::Operand blocks;
    unsigned threads;
    unsigned shared_bytes;
    bool starts_early;
  };

  void add(const ir::Kernel& kernel) {
    ensure(runtime::parameter_bytes(kernel) <= runtime::max_parameter_bytes, "{} has too many parameters", kernel.name);
    Handle handle = nullptr;
    check(driver().get_kernel(&handle, library_.get(), kernel.name.c_str()), "find the kernel");
    check(driver().set_kernel_attribute(dynamic_shared_limit, kernel.shared_bytes(), handle, gpu_.handle()),
          "reserve shared memory");
    // Asking for the function makes the driver copy the code to the GPU now, and not at the first launch.
    Handle function = nullptr;
    check(driver().get_function(&function, handle), "load the kernel");
    entries_.push_back({handle, function, kernel.parameters, kernel.blocks, static_cast<unsigned>(kernel.threads),
                        static_cast<unsigned>(kernel.shared_bytes()), kernel.starts_early()});
  }

  const Gpu& gpu_;
  unsigned long long home_ = ContextScope::id();
  std::string binary_;
  std::unique_ptr<void, Unload> library_;
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<runtime::Module> load_module(const Gpu& gpu, const ir::Program& program, std::string binary) {
  const ContextScope context(gpu);
  return std::make_unique<CudaModule>(gpu, program, std::move(binary));
}

std::string compile_for(const Gpu& gpu, const ir::Program& program) {
  if (const int needed = ptx::version_for(program).cuda; needed > newest_cuda()) {
    device_error("this kernel needs a driver for CUDA {}.{}, and the one installed is for {}.{}", needed / 10,
                 needed % 10, newest_cuda() / 10, newest_cuda() % 10);
  }
  std::string text = ptx::emit(program, {.watchdog = environment_flag("ATTNJIT_WATCHDOG")});
  const std::optional<std::string> identity = compiler_identity();
  if (!identity) {
    log("the driver has no compiler library, so only its own cache will keep " + program.description);
    return text;
  }
  const std::string gpu_name =
      program.target->forward_compatible ? fmt::format("sm_{}", gpu.capability()) : std::string(program.target->name);
  const std::string compiler = fmt::format("{} for {}", *identity, gpu_name);
  const runtime::CompileJob job{.source = text, .compiler = compiler, .description = program.description};
  return runtime::cached_compile(job, [&] { return compile(text, gpu_name); });
}

}  // namespace attnjit::cuda
