#include "runtime/cuda/module.hpp"

#include <array>
#include <bit>

#include "emitters/ptx/emit.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/cuda/compiler.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace attnjit::cuda {
namespace {

using runtime::max_parameters;

using Owned = std::unique_ptr<void, Status (*)(Handle)>;

struct alignas(ptx::tensor_map_alignment) EncodedMap {
  std::array<std::byte, ptx::tensor_map_bytes> bytes;
};

void encode(const ir::TensorMap<ir::Operand>& recipe, const ir::RecipeValues& values, EncodedMap& argument) {
  const auto map =
      recipe.transform([&](const ir::Operand& operand) { return static_cast<std::uint64_t>(values(operand)); });
  const auto box = std::bit_cast<std::array<std::uint32_t, 4>>(map.box);
  static constexpr std::array<std::uint32_t, 4> every_element{1, 1, 1, 1};
  const int row_bytes = 2 * map.box[0];
  const int swizzle = std::array{map_swizzle_32, map_swizzle_64, map_swizzle_128}.at(row_bytes / 64);
  check(driver().encode_tensor_map(&argument, map_of_uint16, box.size(), std::bit_cast<void*>(map.address),
                                   map.sizes.data(), map.strides.data(), box.data(), every_element.data(),
                                   map_not_interleaved, swizzle, map_promote_128, map_fill_zeros),
        "describe a tensor to TMA");
}

// A library, unlike a module, serves every context of the process.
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
    for (const Entry& entry : entries_) {
      const auto blocks = static_cast<unsigned>(values(entry.blocks));
      if (blocks == 0) continue;
      std::array<ir::Word, max_parameters> numbers;
      std::array<EncodedMap, max_parameters> maps;
      std::array<void*, max_parameters> pointers;
      EncodedMap* map = maps.data();
      for (std::size_t n = 0; n < entry.parameters.size(); ++n) {
        const ir::Parameter& parameter = entry.parameters[n];
        if (parameter.map) {
          encode(*parameter.map, values, *map);
          pointers[n] = map++;
        } else {
          numbers[n] = values(parameter.source);
          pointers[n] = &numbers[n];
        }
      }
      LaunchAttribute early{may_start_early, {1}};
      const LaunchConfig config{{blocks, 1, 1}, {entry.threads, 1, 1},       entry.shared_bytes, stream,
                                &early,         entry.starts_early ? 1U : 0U};
      check(driver().launch(&config, at_home ? entry.function : entry.kernel, pointers.data(), nullptr),
            "launch the kernel");
    }
  }

 private:
  struct Entry {
    Handle kernel;
    /// The same in the context that loaded it, which spares the driver a lookup.
    Handle function;
    std::vector<ir::Parameter> parameters;
    ir::Operand blocks;
    unsigned threads;
    unsigned shared_bytes;
    bool starts_early;
  };

  void add(const ir::Kernel& kernel) {
    ensure(kernel.parameters.size() <= max_parameters, "{} has too many parameters", kernel.name);
    Handle handle = nullptr;
    check(driver().get_kernel(&handle, library_.get(), kernel.name.c_str()), "find the kernel");
    check(driver().set_kernel_attribute(dynamic_shared_limit, kernel.shared_bytes(), handle, gpu_.handle()),
          "reserve shared memory");
    // The driver would otherwise copy the code to the GPU at the first launch.
    Handle function = nullptr;
    check(driver().get_function(&function, handle), "load the kernel");
    entries_.push_back({handle, function, kernel.parameters, kernel.blocks, static_cast<unsigned>(kernel.threads),
                        static_cast<unsigned>(kernel.shared_bytes()), kernel.starts_early()});
  }

  const Gpu& gpu_;
  unsigned long long home_ = ContextScope::id();
  std::string binary_;
  Owned library_{nullptr, driver().unload_library};
  std::vector<Entry> entries_;
};

}  // namespace

std::unique_ptr<runtime::Module> load_module(const Gpu& gpu, const ir::Program& program, std::string binary) {
  const ContextScope context(gpu);
  return std::make_unique<CudaModule>(gpu, program, std::move(binary));
}

std::string compile_for(const Gpu& gpu, const ir::Program& program) {
  if (const int needed = ptx::version_for(program).cuda; needed > driver().cuda_version) {
    device_error("this kernel needs a driver for CUDA {}.{}, and the one installed is for {}.{}", needed / 10,
                 needed % 10, driver().cuda_version / 10, driver().cuda_version % 10);
  }
  std::string text = ptx::emit(program, {.watchdog = environment_flag("ATTNJIT_WATCHDOG")});
  if (!can_compile()) {
    log("the driver has no compiler library, so only its own cache will keep " + program.description);
    return text;
  }
  const std::string gpu_name =
      program.target->forward_compatible ? fmt::format("sm_{}", gpu.capability()) : std::string(program.target->name);
  const std::string compiler = fmt::format("{} for {}", driver().identity, gpu_name);
  const runtime::CompileJob job{.source = text, .compiler = compiler, .description = program.description};
  return runtime::cached_compile(job, [&] { return compile(text, gpu_name); });
}

}  // namespace attnjit::cuda
