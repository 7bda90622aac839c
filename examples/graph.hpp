// Work that is recorded once and replayed: a CUDA graph on an NVIDIA GPU. Any other device just does the work again.
//
// It looks up the driver's functions by name, so that it builds without a CUDA toolkit. A program that has one would
// call cudaStreamBeginCapture.
#pragma once

#include <dlfcn.h>

#include <functional>
#include <memory>
#include <string>

#include <attnjit/attnjit.hpp>

namespace example {

class Graph {
 public:
  Graph(const attnjit::Device& device, std::function<void(attnjit::Stream)> work)
      : device_(device), work_(std::move(work)) {
    if (!device.info().name.starts_with("cuda")) return;
    // In this mode of capture, any call that allocates memory or waits for the GPU fails.
    constexpr int strictest_mode = 0;
    void* handle = nullptr;
    device.synchronize();
    require("cuStreamCreate", &handle, 0U);
    stream_ = owned(handle, "cuStreamDestroy_v2");
    require("cuStreamBeginCapture_v2", stream_.get(), strictest_mode);
    work_(stream_.get());
    require("cuStreamEndCapture", stream_.get(), &handle);
    const std::shared_ptr<void> graph = owned(handle, "cuGraphDestroy");
    require("cuGraphInstantiateWithFlags", &handle, graph.get(), 0ULL);
    executable_ = owned(handle, "cuGraphExecDestroy");
  }

  /// Runs the work again, and returns when it is done.
  void replay() const {
    executable_ ? require("cuGraphLaunch", executable_.get(), stream_.get()) : work_(nullptr);
    device_.synchronize(stream_.get());
  }

 private:
  template <class... Arguments>
  static int call_driver(const char* function, Arguments... arguments) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, function))(arguments...);
  }

  template <class... Arguments>
  static void require(const char* function, Arguments... arguments) {
    if (const int status = call_driver(function, arguments...); status != 0)
      throw attnjit::DeviceError(function + (" returned " + std::to_string(status)));
  }

  static std::shared_ptr<void> owned(void* handle, const char* destroy) {
    return {handle, [destroy](void* each) { call_driver(destroy, each); }};
  }

  attnjit::Device device_;
  std::function<void(attnjit::Stream)> work_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> executable_;
};

}  // namespace example
