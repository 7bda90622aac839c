#include "harness/attention.hpp"

#include <cmath>
#include <random>

#include "harness/catch.hpp"
#include "ir/matrix_instructions.hpp"
#include "support/log.hpp"

namespace attnjit::test {

Config Backend::configure(Config config) const {
  if (!environment("ATTNJIT_TEST_TARGET")) config.schedule.kind = kind;
  if (config.dtype == DType::bf16 && !multiplies(ir::describe(device.info().target), DType::bf16))
    config.dtype = DType::f16;
  return config;
}

std::vector<Backend> backends(bool on_gpu) {
  using enum ScheduleKind;
  if (const auto target = environment("ATTNJIT_TEST_TARGET"))
    return {{Device::open(on_gpu ? "" : "sim", {.target = Target::parse(*target)}), cooperative}};
  if (!on_gpu) {
    return {{Device::open("sim:sm_80"), cooperative},
            {Device::open("sim:sm_90a"), specialised},
            {Device::open("sim:sm_90a"), cooperative},
            {Device::open("sim:gfx942"), cooperative},
            {Device::open("sim:gfx950"), cooperative}};
  }
  const Device device = Device::open();
  if (device.info().simulated) {
    skip("there is no GPU");
    return {};
  }
  if (device.info().target.name() != "sm_90a") return {{device, cooperative}};
  return {{device, cooperative}, {device, specialised}};
}

std::vector<Backend> backends(bool on_gpu, ScheduleKind kind) {
  std::vector<Backend> all = backends(on_gpu);
  // The latent schedule runs wherever the specialised one does, but it is left out of the tests of all backends.
  for (Backend& backend : all) {
    if (kind == ScheduleKind::latent && backend.kind == ScheduleKind::specialised) backend.kind = kind;
  }
  if (std::erase_if(all, [&](const Backend& backend) { return backend.kind != kind; }) > 0 && all.empty())
    skip("this GPU has no " + std::string(name(kind)) + " schedule");
  return all;
}

void check_results(const std::vector<tools::Deviation>& deviations) {
  for (const tools::Deviation& deviation : deviations) {
    INFO(deviation.name);
    CHECK(deviation.checked());
    CHECK(deviation.error <= deviation.tolerance);
  }
}

void check_attention(const Backend& backend, const Config& config, const tools::HostTensors& inputs) {
  INFO(backend.device.info().name << ' ' << name(backend.kind) << ' ' << name(config.dtype) << " causal "
                                  << config.mask.causal << " q " << tools::to_string(inputs.at("q").shape) << " k "
                                  << tools::to_string(inputs.at("k").shape));
  const tools::Workload workload(backend.device, backend.configure(config), inputs);
  workload.launch();
  check_results(workload.check());
}

void check_attention(const Backend& backend, const Config& config, const tools::Shape& shape, Pass pass) {
  check_attention(backend, config, random_inputs(backend.configure(config), shape, pass));
}

void check_random_schedules(const Backend& backend, Pass pass, int count) {
  std::mt19937 generator(5);
  const auto pick = [&](std::initializer_list<int> choices) { return choices.begin()[generator() % choices.size()]; };
  const bool specialised = backend.kind == ScheduleKind::specialised;
  const Schedule defaults =
      generate(backend.configure({.head_dim = 32}), pass, backend.device.info().target).schedule();
  for (int accepted = 0; accepted < count;) {
    Config config{
        .head_dim = pick({32, 64, 96, 128, 192, 256}), .mask = {.causal = pick({0, 1}) == 1}, .schedule = defaults};
    Schedule& schedule = config.schedule;
    const int warps = specialised ? pick({4, 8, 12, 16}) : pick({1, 2, 3, 4, 5, 8, 16});
    schedule.warps = warps;
    schedule.block_m = warps * pick({8, 16, 16, 32});
    schedule.block_n = pick({16, 32, 48, 64, 64, 80, 112, 128, 176, 256});
    if (pass == Pass::backward) std::swap(schedule.block_m, schedule.block_n);
    schedule.block_d = pick({config.head_dim, config.head_dim, 64});
    schedule.stages = pick({1, 2, 3, 4});
    for (auto& [option, on] : schedule.switches) on = pick({0, 1}) == 1;
    try {
      const Schedule compiled = tools::compile(backend.device, config, pass, {});
      CHECK(compiled == schedule);
    } catch (const UsageError&) {
      continue;
    }
    CAPTURE(accepted);
    check_attention(backend, config, tools::Shape{1, 6, 2, pick({70, 300}), pick({90, 333})}, pass);
    ++accepted;
  }
}

int non_finite(const tools::HostTensor& tensor) {
  int count = 0;
  for (std::int64_t n = 0; n < tensor.size(); ++n) count += std::isfinite(tensor.get(n)) ? 0 : 1;
  return count;
}

tools::HostTensor tensor_of(DType dtype, const std::vector<float>& values) {
  tools::HostTensor tensor(dtype, {std::ssize(values)});
  for (std::int64_t index = 0; index < tensor.size(); ++index) tensor.set(index, values[index]);
  return tensor;
}

void pack(tools::HostTensors& inputs, const std::string& boundaries, const std::vector<float>& values) {
  inputs[boundaries] = tensor_of(DType::i32, values);
  for (const char* name : boundaries.ends_with('q') ? std::array{"q", "do"} : std::array{"k", "v"}) {
    if (!inputs.contains(name)) continue;
    Dims& shape = inputs[name].shape;
    shape = {shape[0] * shape[1], shape[2], shape[3]};
  }
}

tools::HostTensors results(const Backend& backend, const Config& config, const tools::HostTensors& inputs,
                           const RunOptions& options) {
  const tools::Workload workload(backend.device, backend.configure(config), inputs, tools::TensorLayout::bshd, options);
  workload.launch();
  return workload.outputs();
}

void rewrite(tools::HostTensor& tensor, const std::function<float(float, std::int64_t)>& change) {
  const ConstTensor view = tensor.view();
  const std::int64_t row_size = tools::length(view, 2) * tools::length(view, 3);
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    tensor.set(index, change(tensor.get(index), index / row_size % tools::length(view, 1)));
  }
}

}  // namespace attnjit::test
