#include "harness/attention.hpp"

#include "harness/catch.hpp"

namespace attnjit::test {

Config Backend::configure(Config config) const {
  config.schedule.kind = kind;
  return config;
}

std::vector<Backend> backends(bool on_gpu) {
  using enum ScheduleKind;
  if (!on_gpu) return {{Device::open("sim:sm_80"), cooperative}, {Device::open("sim:sm_90a"), specialised}};
  const Device device = Device::open();
  if (device.info().simulated) {
    skip("there is no GPU");
    return {};
  }
  if (device.info().target.name() != "sm_90a") return {{device, cooperative}};
  return {{device, cooperative}, {device, specialised}};
}

void check_results(const std::vector<tools::Deviation>& deviations) {
  for (const tools::Deviation& deviation : deviations) {
    INFO(deviation.name);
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

void check_attention(const Backend& backend, const Config& config, const tools::Shape& shape) {
  check_attention(backend, config, random_inputs(config, shape));
}

void rewrite(tools::HostTensor& tensor, const std::function<float(float, std::int64_t)>& change) {
  const Dims& shape = tensor.shape;
  for (std::int64_t index = 0; index < tensor.size(); ++index) {
    tensor.set(index, change(tensor.get(index), index / (shape[2] * shape[3]) % shape[1]));
  }
}

}  // namespace attnjit::test
