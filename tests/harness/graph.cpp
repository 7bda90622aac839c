#include "harness/graph.hpp"

#include <dlfcn.h>

#include "support/error.hpp"

namespace attnjit::test {
namespace {

template <class... Arguments>
int call_driver(const char* function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, function))(arguments...);
}

template <class... Arguments>
void require(const char* function, Arguments... arguments) {
  if (const int status = call_driver(function, arguments...); status != 0)
    device_error("{} returned {}", function, status);
}

std::shared_ptr<void> owned(void* handle, const char* destroy) {
  return {handle, [destroy](void* each) { call_driver(destroy, each); }};
}

}  // namespace

Graph::Graph(const Device& device, std::function<void(Stream)> work) : device_(device), work_(std::move(work)) {
  if (!device.info().name.starts_with("cuda")) return;
  // In this mode, any call that allocates or waits fails.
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

void Graph::replay() const {
  executable_ ? require("cuGraphLaunch", executable_.get(), stream_.get()) : work_(nullptr);
  device_.synchronize(stream_.get());
}

}  // namespace attnjit::test
