#include "runtime/cuda/device.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "runtime/cuda/compiler.hpp"
#include "runtime/cuda/module.hpp"
#include "runtime/cuda/tensor_maps.hpp"
#include "runtime/vendor_library.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace attnjit::cuda {
namespace {

Target choose_target(const Gpu& gpu, std::string_view model, std::optional<Target> wanted) {
  const int capability = gpu.capability();
  const int cuda_version = driver().cuda_version;
  std::vector<Target> usable = Target::all();
  std::erase_if(usable, [&](Target target) {
    const ir::TargetInfo& info = ir::describe(target);
    const bool runs = info.forward_compatible ? info.capability <= capability : info.capability == capability;
    return info.vendor != ir::Vendor::nvidia || !runs || info.shared_bytes > gpu.attribute(shared_bytes_per_block) ||
           info.cuda_version > cuda_version;
  });
  if (usable.empty()) {
    device_error("{} has compute capability {}.{}; attnjit needs 7.5 or later", model, capability / 10,
                 capability % 10);
  }
  if (!wanted) return usable.back();
  if (std::ranges::find(usable, *wanted) != usable.end()) return *wanted;
  if (ir::describe(*wanted).vendor != ir::Vendor::nvidia)
    refuse("target {} is not for NVIDIA GPUs such as {}", wanted->name(), model);
  const int needed = ir::describe(*wanted).cuda_version;
  refuse("target {} (CUDA {}.{} or later) can't run on {} with a driver for CUDA {}.{}; use one of {}", wanted->name(),
         needed / 10, needed % 10, model, cuda_version / 10, cuda_version % 10,
         join(usable, ", ", [](Target target) { return target.name(); }));
}

DeviceInfo describe_gpu(int ordinal, std::optional<Target> target) {
  const Gpu gpu(ordinal);
  std::array<char, 256> model{};
  check(driver().device_name(model.data(), model.size() - 1, gpu.handle()), "name the device");
  return {.name = fmt::format("cuda:{}", ordinal),
          .model = model.data(),
          .target = choose_target(gpu, model.data(), target),
          .multiprocessors = gpu.attribute(multiprocessor_count)};
}

ir::TargetInfo without_what_the_driver_lacks(const Gpu& gpu, ir::TargetInfo target) {
  ptx::forgo_after(newest_cuda(), target);
  if (!target.has(ir::Feature::tma)) return target;
  const ContextScope context(gpu);
  if (!demands_nested_strides()) return target;
  warn("this CUDA driver refuses the tensor maps of the specialised schedule, so the slower cooperative one is used");
  target.forgo(ir::Feature::tma);
  return target;
}

std::unique_ptr<void, Status (*)(Handle)> new_event(unsigned flags = 0) {
  Handle event = nullptr;
  check(driver().create_event(&event, flags), "create an event");
  return {event, driver().destroy_event};
}

class CudaDevice final : public runtime::Device {
 public:
  CudaDevice(int ordinal, std::optional<Target> target) : Device(describe_gpu(ordinal, target)), gpu_(ordinal) {}

  // The usable target is found on first use, since asking the driver needs a context, and opening a device must not
  // create one.
  const ir::TargetInfo& usable_target() override {
    const std::scoped_lock lock(mutex_);
    if (!usable_) usable_ = without_what_the_driver_lacks(gpu_, ir::describe(info().target));
    return *usable_;
  }

  std::string compile(const ir::Program& program) override { return compile_for(gpu_, program); }

  std::unique_ptr<runtime::Module> load(const ir::Program& program, std::string binary) override {
    return load_module(gpu_, program, std::move(binary));
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    const ContextScope context(gpu_);
    DeviceAddress address = 0;
    check(driver().allocate(&address, bytes), fmt::format("allocate {} bytes", bytes));
    // An address names its context, so freeing needs none to be current.
    return {std::bit_cast<void*>(address), [free = driver().free, address](void*) { free(address); }};
  }

  std::shared_ptr<void> allocate_on(Stream stream, std::size_t bytes) override {
    auto context = std::make_shared<ContextScope>(gpu_);
    DeviceAddress address = 0;
    check(driver().allocate_async(&address, bytes, stream), fmt::format("allocate {} bytes", bytes));
    return {std::bit_cast<void*>(address),
            [context, free = driver().free_async, address, stream](void*) { free(address, stream); }};
  }

  void copy(void* destination, const void* source, std::size_t bytes, Stream stream) override {
    const ContextScope context(gpu_);
    check(driver().copy(std::bit_cast<DeviceAddress>(destination), std::bit_cast<DeviceAddress>(source), bytes, stream),
          "copy memory");
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const ContextScope context(gpu_);
    check(driver().synchronize(stream), "finish the stream's work");
  }

  runtime::Progress watch(Stream stream) override {
    const ContextScope context(gpu_);
    if (is_capturing(stream)) return {};
    const std::shared_ptr<void> event = new_event(untimed_event);
    check(driver().record_event(event.get(), stream), "record an event");
    return [event] {
      const OutsideCapture outside;
      return driver().query_event(event.get()) == success;
    };
  }

  double time(const std::function<void()>& enqueue, Stream stream) override {
    const ContextScope context(gpu_);
    const auto start = new_event();
    const auto stop = new_event();
    check(driver().record_event(start.get(), stream), "record an event");
    enqueue();
    check(driver().record_event(stop.get(), stream), "record an event");
    synchronize(stream);
    float milliseconds = 0;
    check(driver().elapsed_time(&milliseconds, start.get(), stop.get()), "read its clock");
    return 1e-3 * milliseconds;
  }

 private:
  Gpu gpu_;
  std::mutex mutex_;
  std::optional<ir::TargetInfo> usable_;
};

}  // namespace

int count_devices() {
  return runtime::count_gpus([] {
    int count = 0;
    check(driver().device_count(&count), "count its devices");
    return count;
  });
}

std::unique_ptr<runtime::Device> open_device(int ordinal, std::optional<Target> target) {
  return std::make_unique<CudaDevice>(ordinal, target);
}

}  // namespace attnjit::cuda
