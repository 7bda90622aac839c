#include "common/workload.hpp"

#include <fmt/core.h>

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

HostTensors random_inputs(const Config& config, const Shape& shape, AxisOrder order) {
  const Dims queries = reorder({shape.batch, shape.queries, shape.heads, config.head_dim}, order);
  const Dims keys = reorder({shape.batch, shape.keys, shape.kv_heads, config.head_dim}, order);
  HostTensors inputs;
  inputs["q"] = HostTensor::random(config.dtype, queries, 1);
  inputs["k"] = HostTensor::random(config.dtype, keys, 2);
  inputs["v"] = HostTensor::random(config.dtype, keys, 3);
  return inputs;
}

Workload::Workload(const Device& device, Config config, HostTensors inputs, AxisOrder order)
    : device_(device), config_(std::move(config)), inputs_(std::move(inputs)), order_(order) {
  const HostTensor& q = inputs_.at("q");
  const Dims shape = reorder(q.shape, order);
  forward_ = {.q = place("q", q),
              .k = place("k", inputs_.at("k")),
              .v = place("v", inputs_.at("v")),
              .o = place("o", {q.dtype, q.shape}),
              .lse = place("lse", {DType::f32, {shape[0], shape[2], shape[1]}})};
}

Tensor Workload::place(const std::string& name, const HostTensor& contents) {
  return reordered(placed_.try_emplace(name, device_, contents).first->second.view(), order_);
}

void Workload::launch() const { forward(device_, config_, forward_); }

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
    return reordered((inputs_.contains(name) ? inputs_ : results).at(name).view(), order_);
  };
  return compare_with_reference(config_, {view("q"), view("k"), view("v"), view("o"), view("lse")}, effort);
}

}  // namespace attnjit::tools
