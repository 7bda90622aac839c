// The bench command: how long a configuration takes to get ready, to launch and to run.
#include <algorithm>
#include <chrono>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "src/tuning/timing.hpp"

namespace attnjit::cli {
namespace {

constexpr int device_bursts = 5;
constexpr int host_bursts = 21;

template <class Work>
double host_seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Counts the floating-point operations of the query-key pairs that the lengths, the causal mask, the window and the
// chunk leave visible. Forward counts as two matmuls and backward as five, however many the kernels really do.
double operations(const Problem& problem, const tools::HostTensors& inputs) {
  const tools::HostCall call = host_call(problem.config, inputs, problem.layout);
  const tools::Definition definition(problem.config, call, {});
  double pairs = 0;
  for (const tools::Sequence& sequence : definition.sequences()) {
    for (std::int64_t row = 0; row < sequence.queries.size(); ++row)
      pairs += static_cast<double>(definition.keys_seen(sequence, row).size());
  }
  const int keys = problem.config.head_dim;
  const int values = problem.config.head_dim_v.value_or(keys);
  return 2 * pairs * (problem.pass == Pass::forward ? keys + values : 3 * keys + 2 * values) *
         static_cast<double>(problem.shape.heads);
}

struct Timing {
  double device;
  double host;
};

Timing time_launches(const Device& device, const tools::Workload& workload) {
  const detail::Bursts bursts{
      .count = device_bursts,
      .seconds = 12e-3,
      .rest = std::chrono::milliseconds(30),
      .wake_first = true,
      .progress = [](int number) { show_progress(fmt::format("timing burst {} of {}", number, device_bursts)); }};
  const detail::LaunchTime on_device = detail::time_launch(device, nullptr, [&] { workload.launch(); }, bursts);
  if (device.info().simulated) return {on_device.seconds, on_device.seconds};

  // The host is timed with no rests, which would let its caches go cold.
  std::vector<double> on_host(host_bursts);
  for (double& seconds : on_host) {
    seconds = host_seconds([&] {
      for (int launch = 0; launch < on_device.launches_in_burst; ++launch) workload.launch();
    });
    device.synchronize();
  }
  return {on_device.seconds, detail::median(on_host) / on_device.launches_in_burst};
}

}  // namespace

int bench(const Flags& flags) {
  const Problem problem(flags);
  const Device device = open_device(flags);
  const double generating =
      host_seconds([&] { generate(problem.config, problem.pass, device.info().target, problem.problem_class).text(); });

  show_progress("preparing");
  // Creating the driver's context is no part of planning.
  device.synchronize();
  std::string schedule;
  const double planning = host_seconds([&] { schedule = describe(problem, problem.compile(device)); });
  const tools::HostTensors inputs = problem.random_inputs();
  const tools::Workload workload = problem.workload(device, inputs);
  if (!launch_and_check(workload)) return exit_failure;
  const Timing timing = time_launches(device, workload);
  show_progress("");

  const double teraflops = operations(problem, inputs) / std::max(timing.device, 1e-9) / 1e12;
  if (flags.json) {
    const nlohmann::ordered_json result{{"problem", describe(problem)}, {"device", device.info().name},
                                        {"model", device.info().model}, {"simulated", device.info().simulated},
                                        {"schedule", schedule},         {"generate_seconds", generating},
                                        {"plan_seconds", planning},     {"launch_seconds", timing.host},
                                        {"run_seconds", timing.device}, {"teraflops", teraflops}};
    fmt::print("{}\n", result.dump(2));
    return 0;
  }
  fmt::print("{}\non {} ({}): {}\n", describe(problem), device.info().name, device.info().model, schedule);
  fmt::print("generate  {:10.2f} ms\nplan      {:10.2f} ms  (generate, compile or read the cache, and load)\n",
             1e3 * generating, 1e3 * planning);
  fmt::print("launch    {:10.2f} us  of host time\nrun       {:10.4f} ms  {:.4g} TFLOP/s{}\n", 1e6 * timing.host,
             1e3 * timing.device, teraflops, device.info().simulated ? ", which says nothing about a GPU" : "");
  return 0;
}

}  // namespace attnjit::cli
