// Lets the benchmarks call attnjit on PyTorch's tensors, through ctypes, in the process that times its peers.
#include <exception>
#include <string>

#include <nlohmann/json.hpp>

#include "common/named_tensors.hpp"

namespace {

using namespace attnjit;
using nlohmann::json;

Tensor tensor_of(const json& call, const std::string& name) {
  if (!call.contains(name)) return {};
  const json& tensor = call[name];
  const auto dims = [&](const char* field) { return Dims(tensor.at(field).get<std::vector<std::int64_t>>()); };
  return {std::bit_cast<void*>(tensor.at("data").get<std::uintptr_t>()),
          parse_dtype(tensor.at("dtype").get<std::string>()), dims("shape"), dims("strides")};
}

Schedule schedule_of(const json& fields) {
  Schedule schedule;
  for (const auto& [key, value] : fields.items()) {
    if (key == "deterministic") continue;
    if (key == "kind") {
      schedule.kind = parse_schedule_kind(value.get<std::string>());
    } else if (value.is_boolean()) {
      schedule.switches[key] = value;
    } else {
      const std::map<std::string, std::optional<int>*> numbers{
          {"block_m", &schedule.block_m}, {"block_n", &schedule.block_n}, {"block_d", &schedule.block_d},
          {"block_h", &schedule.block_h}, {"splits", &schedule.splits},   {"warps", &schedule.warps},
          {"stages", &schedule.stages}};
      *numbers.at(key) = value.get<int>();
    }
  }
  return schedule;
}

std::int64_t launch(const json& call) {
  static const Device device = Device::open("cuda:0");
  const auto tensor = [&](const std::string& name) { return tensor_of(call, name); };
  const Tensor q = tensor("q");
  const json& variant = call.at("variant");
  const Config config{
      .dtype = q.dtype,
      .head_dim = static_cast<int>(q.shape[q.shape.rank() - 1]),
      .mask = {.causal = variant.value("causal", false), .window = {.left = variant.value("window_left", -1)}},
      .deterministic = call.at("schedule").value("deterministic", false),
      .schedule = schedule_of(call.at("schedule")),
      .softcap = variant.value("softcap", 0.0F),
      .dropout = variant.value("dropout", 0.0F),
      .score_function = variant.value("score", ""),
      .mask_function = variant.value("mask", ""),
      .kv_dtype = tensor("k").dtype};
  const Tensor workspace = tensor("workspace");
  const RunOptions options{
      .stream = std::bit_cast<Stream>(call.at("stream").get<std::uintptr_t>()),
      .workspace = {workspace.data, static_cast<std::size_t>(workspace.shape[0] * size_of(workspace.dtype))}};
  if (!call.contains("do")) {
    const ForwardTensors tensors = tools::forward_named(config, tensor);
    forward(device, config, tensors, options);
    return static_cast<std::int64_t>(ForwardPlan::compile(device, config, classify(tensors)).workspace_size(tensors));
  }
  const BackwardTensors tensors = tools::backward_named(config, tensor);
  backward(device, config, tensors, options);
  return static_cast<std::int64_t>(BackwardPlan::compile(device, config, classify(tensors)).workspace_size(tensors));
}

}  // namespace

/// Launches the call that `description` gives in JSON, and says how much workspace it took. Returns null, or an error
/// message.
extern "C" const char* attnjit_bridge_launch(const char* description, std::int64_t* workspace_bytes) {
  thread_local std::string message;
  try {
    *workspace_bytes = launch(json::parse(description));
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}
