#include "common/workload.hpp"

#include <algorithm>

namespace attnjit::tools {
namespace {

template <class Memory>
TensorView<Memory> reordered(TensorView<Memory> view, AxisOrder order) {
  return {view.data, view.dtype, reorder(view.shape, order), reorder(view.strides, order)};
}

}  // namespace

Dims reorder(const Dims& shape, AxisOrder order) {
  return order == AxisOrder::bhsd && shape.rank() == 4 ? shape.swapped(1, 2) : shape;
}

HostTensors random_inputs(const Config& config, const Shape& shape, Pass pass, AxisOrder order) {
  const Dims queries = reorder({shape.batch, shape.queries, shape.heads, config.head_dim}, order);
  const Dims keys = reorder({shape.batch, shape.keys, shape.kv_heads, config.head_dim}, order);
  HostTensors inputs;
  inputs["q"] = HostTensor::random(config.dtype, queries, 1);
  inputs["k"] = HostTensor::random(config.dtype, keys, 2);
  inputs["v"] = HostTensor::random(config.dtype, keys, 3);
  if (pass == Pass::backward) inputs["do"] = HostTensor::random(config.dtype, queries, 4);
  return inputs;
}

Schedule compile(const Device& device, const Config& config, Pass pass, const ProblemClass& problem) {
  return pass == Pass::forward ? ForwardPlan::compile(device, config, problem).schedule()
                               : BackwardPlan::compile(device, config, problem).schedule();
}

Workload::Workload(const Device& device, Config config, HostTensors inputs, AxisOrder order)
    : device_(device), config_(std::move(config)), inputs_(std::move(inputs)), order_(order) {
  const HostTensor& q = inputs_.at("q");
  const Dims shape = reorder(q.shape, order);
  forward_ = {.q = place("q"),
              .k = place("k"),
              .v = place("v"),
              .o = place("o", q.dtype, q.shape),
              .lse = place("lse", DType::f32, {shape[0], shape[2], shape[1]})};
  if (inputs_.contains("do")) prepare_backward();
}

void Workload::prepare_backward() {
  const auto gradient = [&](const std::string& of) {
    return place("d" + of, inputs_.at(of).dtype, inputs_.at(of).shape);
  };
  backward_ = {forward_.q,  forward_.k,    forward_.v,    forward_.o,    forward_.lse,
               place("do"), place("dlse"), gradient("q"), gradient("k"), gradient("v")};
  workspace_ = device_.allocate(BackwardPlan::compile(device_, config_, classify(backward_)).workspace_size(backward_));
  if (inputs_.contains("o")) return;
  Config config = config_;
  config.schedule = {.kind = config_.schedule.kind};
  forward(device_, config, forward_);
}

Tensor Workload::place(const std::string& name) {
  if (!inputs_.contains(name)) return {};
  return reordered(placed_.try_emplace(name, device_, inputs_.at(name)).first->second.view(), order_);
}

Tensor Workload::place(const std::string& name, DType dtype, const Dims& shape) {
  if (inputs_.contains(name)) return place(name);
  return reordered(placed_.try_emplace(name, device_, HostTensor(dtype, shape)).first->second.view(), order_);
}

void Workload::launch() const {
  if (!backward_.dout.given()) return forward(device_, config_, forward_);
  backward(device_, config_, backward_, {.workspace = {workspace_.data(), workspace_.size()}});
}

HostTensors Workload::outputs() const {
  device_.synchronize();
  HostTensors result;
  for (const auto& [name, tensor] : placed_) {
    if (!inputs_.contains(name)) result[name] = tensor.download();
  }
  return result;
}

std::vector<Deviation> Workload::check(double effort) const {
  const HostTensors results = outputs();
  const auto view = [&](const char* name) {
    const HostTensors& holder = inputs_.contains(name) ? inputs_ : results;
    return holder.contains(name) ? reordered(holder.at(name).view(), order_) : ConstTensor{};
  };
  const HostCall call{view("q"),  view("k"),    view("v"),  view("o"),  view("lse"),
                      view("do"), view("dlse"), view("dq"), view("dk"), view("dv")};
  std::vector<Deviation> deviations;
  if (results.contains("o")) deviations = compare_forward(config_, call, effort);
  if (results.contains("dq"))
    std::ranges::copy(compare_backward(config_, call, effort), std::back_inserter(deviations));
  return deviations;
}

}  // namespace attnjit::tools
