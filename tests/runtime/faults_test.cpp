// The runtimes on stand-in drivers, which CTest puts on this group's library path.
#include <dlfcn.h>

#include <thread>

#include "common/workload.hpp"
#include "harness/catch.hpp"
#include "tests/runtime/stand_in.hpp"

namespace attnjit::test {
namespace {

struct Driver {
  Driver(const char* file, std::string runtime) : library(dlopen(file, RTLD_NOW)), runtime(std::move(runtime)) {
    if (auto* get = find<StandIn*()>("stand_in")) state = get();
    if (state == nullptr) skip("the stand-in drivers are not on LD_LIBRARY_PATH");
  }

  template <class Function>
  Function* find(const char* name) const {
    return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
  }

  void* library;
  std::string runtime;
  StandIn* state = nullptr;
};

Driver cuda() { return {"libcuda.so.1", "cuda"}; }

// A configuration that no test has compiled yet, in memory at least.
Config fresh() {
  static std::size_t count = 0;
  return {.head_dim = 32, .mask_function = "kv <= q" + std::string(++count, ' '), .schedule = {.splits = 2}};
}

void use_everything(const Device& device, const Config& config) {
  const tools::Workload workload(device, config, random_inputs(config, tools::Shape{1, 1, 1, 20, 20}));
  device.time([&] { forward(device, config, workload.forward_tensors()); });
  workload.outputs();
}

void check_each_failure(const Driver& driver) {
  StandIn& state = *driver.state;
  int failures = 0;
  for (bool reached = true; reached; ++failures) {
    CAPTURE(failures);
    const Config config = fresh();
    const int modules = state.modules;
    if (driver.runtime == "cuda") clear_cache();
    state.calls_to_failure = failures + 1;
    const std::string message =
        message_of<DeviceError>([&] { use_everything(Device::open(driver.runtime + ":1"), config); });
    reached = state.calls_to_failure.exchange(0) <= 0;
    if (reached) CHECK_THAT(message, says("planted error") || says("compiler failed"));
    use_everything(Device::open(driver.runtime + ":1"), config);
    REQUIRE(state.held == 0);
    REQUIRE(state.modules == modules + 1);
  }
  CHECK(failures > 30);
}

}  // namespace

TEST_CASE("Whichever call of the CUDA driver fails, nothing leaks and the next try works", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return;
  check_each_failure(driver);
  void* context = nullptr;
  driver.find<int(void**)>("cuCtxGetCurrent")(&context);
  int device = 0;
  if (context != nullptr) driver.find<int(int*)>("cuCtxGetDevice")(&device);
  CHECK(device == 0);
}

TEST_CASE("Whichever call of HIP fails, nothing leaks and the next try works", "[stand-in-hip]") {
  const Driver driver("libamdhip64.so.7", "hip");
  if (driver.state == nullptr) return;
  if (message_of<DeviceError>([] { generate(fresh(), Pass::forward, Target::parse("gfx942")).text(); }).front() != '(')
    return skip("there is no LLVM back end");
  check_each_failure(driver);
}

TEST_CASE("Two models of GPU each get their own binary, and the current device stays", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return;
  const Config config = fresh();
  for (const int ordinal : {0, 1, 0, 1}) {
    const Device device = Device::open("cuda:" + std::to_string(ordinal));
    CHECK(device.info().target.name() == (ordinal == 0 ? "sm_90a" : "sm_80"));
    use_everything(device, config);
    CHECK(driver.state->device_of_last_launch == ordinal);
    int current = -1;
    driver.find<int(int*)>("cuCtxGetDevice")(&current);
    CHECK(current == 0);
  }
}

TEST_CASE("Many new threads that ask for one kernel compile it once", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return;
  clear_cache();
  const Config config = fresh();
  const int compiles = driver.state->compiles;
  const int modules = driver.state->modules;
  {
    std::vector<std::jthread> threads(16);
    for (std::jthread& thread : threads) thread = std::jthread([&] { use_everything(Device::open("cuda:0"), config); });
  }
  CHECK(driver.state->compiles == compiles + 1);
  CHECK(driver.state->modules == modules + 1);
}

}  // namespace attnjit::test
