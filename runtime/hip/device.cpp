#include "runtime/hip/device.hpp"

#include <array>
#include <limits>

#include "emitters/amdgcn/emit.hpp"
#include "runtime/cache/disk_cache.hpp"
#include "runtime/hip/api.hpp"
#include "runtime/vendor_library.hpp"
#include "support/error.hpp"

namespace attnjit::hip {
namespace {

using Owned = std::unique_ptr<void, Status (*)(Handle)>;

Status unload(Handle module) {
  const OutsideCapture outside;
  return api().unload_module(module);
}

DeviceInfo describe_gpu(int ordinal, std::optional<Target> wanted) {
  int count = 0;
  check(api().device_count(&count), "count its devices");
  if (ordinal >= count) refuse("there is no hip:{}; HIP has {} device(s), numbered from 0", ordinal, count);
  alignas(std::max_align_t) std::array<char, properties_since_6.bytes + 1> properties{};
  check(api().properties(properties.data(), ordinal), "describe the device");
  const std::string model = properties.data();
  const std::string architecture = &properties[api().properties_layout.architecture_at];
  int multiprocessors = 0;
  check(api().device_attribute(&multiprocessors, multiprocessor_count, ordinal), "describe the device");

  for (const Target target : Target::all()) {
    if (target.name() != architecture.substr(0, architecture.find(':'))) continue;
    if (wanted.value_or(target) != target)
      refuse("{} runs only {}, not {}", model, target.name(), wanted.value_or(target).name());
    return {
        .name = fmt::format("hip:{}", ordinal), .model = model, .target = target, .multiprocessors = multiprocessors};
  }
  device_error(
      "{} is a {}; attnjit needs CDNA 2 (gfx90a) or RDNA 3 (gfx1100), or a later one that `attnjit devices` lists",
      model, architecture);
}

class HipModule final : public runtime::Module {
 public:
  HipModule(int ordinal, const ir::Program& program, std::string binary)
      : ordinal_(ordinal), binary_(std::move(binary)) {
    const DeviceScope scope(ordinal);
    Handle module = nullptr;
    check(api().load_module(&module, binary_.data()), "load the kernel");
    module_.reset(module);
    for (const ir::Kernel& kernel : program.kernels) {
      ensure(kernel.parameters.size() <= runtime::max_parameters, "{} has too many parameters", kernel.name);
      Entry& entry = entries_.emplace_back(Entry{nullptr, kernel.parameters, kernel.blocks, kernel.threads});
      check(api().get_function(&entry.function, module, kernel.name.c_str()), "find the kernel");
    }
  }

  void launch(const ir::RecipeValues& values, std::span<const runtime::Region> /*regions*/,
              Stream stream) const override {
    for (const Entry& entry : entries_) {
      if (values(entry.blocks) * entry.threads <= std::numeric_limits<std::uint32_t>::max()) continue;
      refuse("{} blocks of {} threads are more than HIP can launch; split the batch", values(entry.blocks),
             entry.threads);
    }
    const DeviceScope scope(ordinal_);
    for (const Entry& entry : entries_) {
      const auto blocks = static_cast<unsigned>(values(entry.blocks));
      if (blocks == 0) continue;
      std::array<ir::Word, runtime::max_parameters> numbers;
      std::array<void*, runtime::max_parameters> pointers;
      for (std::size_t n = 0; n < entry.parameters.size(); ++n)
        pointers[n] = &(numbers[n] = values(entry.parameters[n].source));
      // The code object declares the kernel's LDS, so the launch asks for no more.
      check(api().launch(entry.function, blocks, 1, 1, entry.threads, 1, 1, 0, stream, pointers.data(), nullptr),
            "launch the kernel");
    }
  }

 private:
  struct Entry {
    Handle function;
    std::vector<ir::Parameter> parameters;
    ir::Operand blocks;
    int threads;
  };

  int ordinal_;
  std::string binary_;
  Owned module_{nullptr, unload};
  std::vector<Entry> entries_;
};

Owned record_event(Stream stream) {
  Handle event = nullptr;
  check(api().create_event(&event), "create an event");
  Owned owner(event, api().destroy_event);
  check(api().record_event(event, stream), "record an event");
  return owner;
}

class HipDevice final : public runtime::Device {
 public:
  HipDevice(int ordinal, std::optional<Target> target) : Device(describe_gpu(ordinal, target)), ordinal_(ordinal) {}

  std::string compile(const ir::Program& program) override {
    const std::string text = amdgcn::emit(program, amdgcn::Form::llvm);
    const std::string compiler = fmt::format("{} for {}", amdgcn::compiler_version(), program.target->name);
    return runtime::cached_compile({.source = text, .compiler = compiler, .description = program.description},
                                   [&] { return amdgcn::emit(program, amdgcn::Form::binary); });
  }

  std::unique_ptr<runtime::Module> load(const ir::Program& program, std::string binary) override {
    return std::make_unique<HipModule>(ordinal_, program, std::move(binary));
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const DeviceScope scope(ordinal_);
    void* memory = nullptr;
    check(api().allocate(&memory, bytes), fmt::format("allocate {} bytes", bytes));
    return {memory, api().free};
  }

  std::shared_ptr<void> allocate_on(Stream stream, std::size_t bytes) override {
    auto scope = std::make_shared<DeviceScope>(ordinal_);
    void* memory = nullptr;
    check(api().allocate_async(&memory, bytes, stream), fmt::format("allocate {} bytes", bytes));
    return {memory, [scope, free = api().free_async, stream](void* address) { free(address, stream); }};
  }

  void copy(void* destination, const void* source, std::size_t bytes, Stream stream) override {
    const DeviceScope scope(ordinal_);
    check(api().copy(destination, source, bytes, copy_either_way, stream), "copy memory");
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const DeviceScope scope(ordinal_);
    check(api().synchronize(stream), "finish the stream's work");
  }

  runtime::Progress watch(Stream stream) override {
    const DeviceScope scope(ordinal_);
    int status = not_capturing;
    check(api().capture_status(stream, &status), "say whether the stream is being captured");
    if (status != not_capturing) return {};
    return [event = std::shared_ptr<void>(record_event(stream))] {
      const OutsideCapture outside;
      return api().query_event(event.get()) == success;
    };
  }

  double time(const std::function<void()>& enqueue, Stream stream) override {
    const DeviceScope scope(ordinal_);
    const Owned start = record_event(stream);
    enqueue();
    const Owned stop = record_event(stream);
    synchronize(stream);
    float milliseconds = 0;
    check(api().elapsed_time(&milliseconds, start.get(), stop.get()), "read its clock");
    return 1e-3 * milliseconds;
  }

 private:
  int ordinal_;
};

}  // namespace

int count_devices() {
  return runtime::count_gpus([] {
    int count = 0;
    check(api().device_count(&count), "count its devices");
    return count;
  });
}

std::unique_ptr<runtime::Device> open_device(int ordinal, std::optional<Target> target) {
  return std::make_unique<HipDevice>(ordinal, target);
}

}  // namespace attnjit::hip
