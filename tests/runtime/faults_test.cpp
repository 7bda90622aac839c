// These tests run the CUDA and HIP runtimes on stand-in drivers, which CTest puts on their library path.
#include <dlfcn.h>

#include <thread>

#include "common/workload.hpp"
#include "harness/catch.hpp"
#include "tests/runtime/stand_in.hpp"

namespace attnjit::test {
namespace {

constexpr const char* no_stand_in = "the stand-in drivers are not on LD_LIBRARY_PATH";

struct Driver {
  Driver(const char* file, std::string runtime) : library(dlopen(file, RTLD_NOW)), runtime(std::move(runtime)) {
    if (auto* get = find<StandIn*()>("stand_in")) state = get();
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

// Returns a configuration that is in no device's memory cache yet, though it may be in the cache on disk.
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
  const int held = state.held;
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
    REQUIRE(state.held == held);
    REQUIRE(state.modules == modules + 1);
  }
  CHECK(failures > 30);
}

// Opens a device whose memory cache holds four plans. Each margin gives a device with a cache of its own.
Device with_small_cache(const std::string& name, int margin) {
  setenv("ATTNJIT_CACHE_MAX_PLANS", "4", 1);
  const Device device = Device::open(name, {.multiprocessor_margin = margin});
  unsetenv("ATTNJIT_CACHE_MAX_PLANS");
  return device;
}

void check_bounded_cache(const Driver& driver) {
  StandIn& state = *driver.state;
  const Device device = with_small_cache(driver.runtime + ":1", 1);
  const int before = state.modules;
  const auto loaded = [&] { return state.modules - before; };
  const Config first = fresh();
  const tools::Workload workload(device, first, random_inputs(first, tools::Shape{1, 1, 1, 20, 20}));
  const auto call = [&](int count, Stream stream = nullptr) {
    while (count-- > 0) forward(device, fresh(), workload.forward_tensors(), {.stream = stream});
  };
  // The plan of the latest call is in use while the cache is trimmed.
  constexpr int full = 5;
  call(8);
  CHECK(loaded() == full);

  state.busy = true;
  call(6);
  CHECK(loaded() == full + 6);
  state.busy = false;
  call(1);
  CHECK(loaded() == full);

  int graph = 0;
  state.capturing = &graph;
  call(3, &graph);
  CHECK(loaded() == full + 3);
  call(4);
  state.capturing = nullptr;
  CHECK_FALSE(state.capture_spoilt);
  CHECK(loaded() == full + 3);

  warm(device, std::vector<PlanRequest>{{fresh(), Pass::forward}});
  {
    const ForwardPlan held = ForwardPlan::compile(device, fresh());
    call(4);
    CHECK(loaded() == full + 5);
  }
  call(1);
  CHECK(loaded() == full + 4);
}

}  // namespace

TEST_CASE("Whichever call of the CUDA driver fails, nothing leaks and the next try works", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return skip(no_stand_in);
  check_each_failure(driver);
  void* context = nullptr;
  driver.find<int(void**)>("cuCtxGetCurrent")(&context);
  int device = 0;
  if (context != nullptr) driver.find<int(int*)>("cuCtxGetDevice")(&device);
  CHECK(device == 0);
}

TEST_CASE("Whichever call of HIP fails, nothing leaks and the next try works; and its plans are bounded",
          "[stand-in-hip]") {
  const Driver driver("libamdhip64.so.7", "hip");
  if (driver.state == nullptr) return skip(no_stand_in);
  if (message_of<DeviceError>([] { generate(fresh(), Pass::forward, Target::parse("gfx942")).text(); }).front() != '(')
    return skip("there is no LLVM back end");
  check_each_failure(driver);
  check_bounded_cache(driver);
}

TEST_CASE("Old plans are unloaded, but none that is held, warmed, still running or in a graph", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return skip(no_stand_in);
  check_bounded_cache(driver);
}

TEST_CASE("A kernel starts early in a graph only if the driver can capture that", "[stand-in][stand-in-old]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return skip(no_stand_in);
  int version = 0;
  driver.find<int(int*)>("cuDriverGetVersion")(&version);
  const Device device = Device::open("cuda:0");
  const Config config{.head_dim = 32};
  const tools::Workload workload(device, config, random_inputs(config, tools::Shape{1, 1, 1, 20, 20}));
  int graph = 0;
  const auto starts_early = [&](Stream stream) {
    driver.state->early_starts = 0;
    forward(device, config, workload.forward_tensors(), {.stream = stream});
    return driver.state->early_starts > 0;
  };
  driver.state->capturing = &graph;
  CHECK(starts_early(nullptr));
  CHECK(starts_early(&graph) == (version >= 12030));
  driver.state->capturing = nullptr;
}

TEST_CASE("Two models of GPU each get their own binary, and the current device stays", "[stand-in]") {
  const Driver driver = cuda();
  if (driver.state == nullptr) return skip(no_stand_in);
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
  if (driver.state == nullptr) return skip(no_stand_in);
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
