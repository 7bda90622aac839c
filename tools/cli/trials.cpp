#include "cli/trials.hpp"

#include <cmath>

#include <fmt/core.h>

#include "src/tuning/timing.hpp"

namespace attnjit::cli {
namespace {

using Addressing = TrialProblem::Addressing;
using tools::HostTensor;
using tools::HostTensors;

constexpr int page_rows = 64;
constexpr double reference_effort = 2e8;

HostTensor integers(const Dims& shape, const std::function<std::int64_t(std::int64_t)>& element) {
  HostTensor tensor(DType::i32, shape);
  for (std::int64_t n = 0; n < tensor.size(); ++n) tensor.set(n, static_cast<float>(element(n)));
  return tensor;
}

HostTensors inputs_for(const TrialProblem& problem, Pass pass) {
  const tools::Shape& shape = problem.shape;
  HostTensors inputs = tools::random_inputs(problem.config, shape, pass);
  const auto uneven = [](std::int64_t sequence) { return sequence * 37 % 61; };
  if (problem.addressing == Addressing::packed) {
    for (auto& [name, tensor] : inputs)
      tensor.shape = {shape.batch * tensor.shape[1], tensor.shape[2], tensor.shape[3]};
    for (const auto& [id, rows] :
         {std::pair{TensorId::cu_seqlens_q, shape.queries}, {TensorId::cu_seqlens_k, shape.keys}})
      inputs[key_of(id)] =
          integers({shape.batch + 1}, [&, each = rows](std::int64_t n) { return n * each - uneven(n); });
  }
  if (problem.addressing == Addressing::paged) {
    const std::int64_t pages = shape.batch * shape.keys / page_rows;
    for (const TensorId id : {TensorId::k, TensorId::v}) {
      Dims& pool = inputs.at(key_of(id)).shape;
      pool = {pages, page_rows, pool[2], pool[3]};
    }
    inputs[key_of(TensorId::page_table)] =
        integers({shape.batch, pages / shape.batch}, [&](std::int64_t n) { return pages - 1 - n; });
    inputs[key_of(TensorId::seqlens_k)] =
        integers({shape.batch}, [&](std::int64_t n) { return shape.keys - uneven(n); });
  }
  return inputs;
}

// Returns the largest difference between two rows, relative to the row's norm or, for a small row, to the typical one.
double largest_difference(const HostTensor& got, const HostTensor& wanted) {
  const std::int64_t columns = wanted.shape[wanted.shape.rank() - 1];
  std::vector<std::pair<double, double>> squares(wanted.size() / columns);
  double all = 0;
  for (std::int64_t n = 0; n < wanted.size(); ++n) {
    const double number = wanted.get(n);
    const double difference = got.get(n) == number ? 0 : got.get(n) - number;
    const double square = std::isfinite(number) ? number * number : 0;
    squares[n / columns].first += std::isnan(difference) ? INFINITY : difference * difference;
    squares[n / columns].second += square;
    all += square;
  }
  double largest = 0;
  for (const auto& [difference, norm] : squares) {
    if (difference > 0)
      largest = std::max(largest, difference / std::max(norm, all / static_cast<double>(squares.size())));
  }
  return std::sqrt(largest);
}

double time_of(const Device& device, const tools::Workload& workload) {
  const detail::Bursts bursts{.count = 5, .seconds = 12e-3, .rest = std::chrono::milliseconds(30), .wake_first = true};
  return detail::time_launch(device, nullptr, [&] { workload.launch(); }, bursts).seconds;
}

}  // namespace

std::vector<TrialProblem> trial_problems(Pass pass, ScheduleKind kind, bool simulated) {
  const Mask causal{.causal = true};
  const tools::Shape large{2, 8, 8, 4096, 4096};
  const tools::Shape odd{5, 8, 2, 1111, 1536};
  std::vector<TrialProblem> all{
      {"head dim 128", {.head_dim = 128}, large, Addressing::dense, true},
      {"head dim 128, causal", {.head_dim = 128, .mask = causal}, large, Addressing::dense, true},
      {"f16, head dim 64", {.dtype = DType::f16, .head_dim = 64}, large, Addressing::dense, true},
      {"head dims 192 and 128, causal",
       {.head_dim = 192, .head_dim_v = 128, .mask = causal},
       large,
       Addressing::dense,
       true},
      {"f16, head dim 80, a window", {.dtype = DType::f16, .head_dim = 80, .mask = {.window = {300, 20}}}, odd},
      {"f16, packed, causal", {.dtype = DType::f16, .head_dim = 128, .mask = causal}, odd, Addressing::packed},
      {"f16, widely spread scores", {.dtype = DType::f16, .head_dim = 128, .scale = 1}, odd},
      {"f16, softcap and dropout", {.dtype = DType::f16, .head_dim = 64, .softcap = 3, .dropout = 0.2F}, odd},
      {"f16, a mask function",
       {.dtype = DType::f16, .head_dim = 64, .mask_function = "(q / 90 + kv / 70) % 3 == 0"},
       odd},
  };
  if (pass == Pass::forward) {
    all.insert(
        all.end(),
        {
            {"f16, long rows",
             {.dtype = DType::f16, .head_dim = 128, .schedule = {.splits = 1}},
             {1, 1, 1, 300, 40000}},
            {"f16, pages, causal", {.dtype = DType::f16, .head_dim = 128, .mask = causal}, odd, Addressing::paged},
            {"f16, an fp8 cache",
             {.dtype = DType::f16, .kv_dtype = DType::e4m3, .head_dim = 128},
             odd,
             Addressing::paged},
            {"fp8, long rows",
             {.dtype = DType::e4m3, .head_dim = 128, .schedule = {.splits = 1}},
             {1, 2, 2, 300, 40000}},
        });
  }
  if (pass == Pass::forward && kind == ScheduleKind::tensor_memory)
    all.push_back({"pairs of blocks", {.head_dim = 128, .schedule = {.switches = {{"paired-blocks", true}}}}, large});
  for (TrialProblem& each : all) {
    const tools::Shape& shape = each.shape;
    if (simulated)
      each.shape = {1, 2, 1, std::min<std::int64_t>(shape.queries, 200), std::min<std::int64_t>(shape.keys, 320)};
  }
  return all;
}

TrialResult run_trial(const Device& device, const TrialProblem& problem, Pass pass, ScheduleKind kind) {
  const HostTensors inputs = inputs_for(problem, pass);
  const auto start = [&](ScheduleKind chosen) {
    Config config = problem.config;
    config.schedule.kind = chosen;
    if (chosen != kind) config.schedule.switches.clear();
    tools::Workload workload(device, config, inputs);
    workload.launch();
    return workload;
  };
  const tools::Workload subject = start(kind);
  // The many launches of the timing give a race its chance before the results are read.
  const double seconds = time_of(device, subject);
  TrialResult result;
  const auto judge = [&](const std::string& output, double error, const char* against) {
    result.error = std::max(result.error, error);
    if (error > 1 && result.failure.empty()) result.failure = fmt::format("{} differs from {}", output, against);
  };
  const std::vector<tools::Deviation> deviations = subject.check(reference_effort);
  for (const tools::Deviation& each : deviations) judge(each.name, each.error / each.tolerance, "float64");
  if (kind == ScheduleKind::cooperative || !result.failure.empty()) return result;

  const tools::Workload portable = start(ScheduleKind::cooperative);
  const HostTensors got = subject.outputs();
  const HostTensors wanted = portable.outputs();
  // Both schedules round, and the worst of many rows is further off than their average.
  constexpr double leeway = 8;
  for (const tools::Deviation& each : deviations) {
    judge(each.name, largest_difference(got.at(each.name), wanted.at(each.name)) / (leeway * each.tolerance),
          "the cooperative schedule's");
  }
  result.seconds = seconds;
  result.cooperative_seconds = time_of(device, portable);
  return result;
}

}  // namespace attnjit::cli
