#include "common/workload.hpp"

#include <algorithm>
#include <cmath>

#include "attention/problem/switch_table.hpp"

namespace attnjit::tools {
namespace {

bool has_nan(const HostTensor& tensor) {
  for (std::int64_t n = 0; n < tensor.size(); ++n) {
    if (std::isnan(tensor.get(n))) return true;
  }
  return false;
}

// Describes an output of forward, from the axes and the type in its row of the table.
Tensor describe_output(const TensorInfo& row, const Config& config, const Descriptions& inputs, TensorLayout layout) {
  const Tensor& q = inputs.at(key_of(TensorId::q));
  if (row.axes == attention::Axes::value_matrix && row.types == attention::Types::of_o) {
    Dims shape = q.shape;
    const auto v = inputs.find(key_of(TensorId::v));
    shape[std::max(shape.rank() - 1, 0)] =
        length(v != inputs.end() ? v->second : values_in_keys(config, inputs.at(key_of(TensorId::k))), 3);
    return Tensor::contiguous(nullptr, config.out_dtype.value_or(is_fp8(q.dtype) ? DType::bf16 : q.dtype), shape);
  }
  if (row.axes == attention::Axes::per_query && row.types == attention::Types::f32) {
    const Dims rows = convert_layout(q.shape, layout);
    return Tensor::contiguous(nullptr, DType::f32,
                              rows.rank() == 3 ? Dims{rows[1], rows[0]} : Dims{rows[0], rows[2], rows[1]});
  }
  throw InternalError("the tools can't allocate an output with the axes and the type of " + key_of(row.id));
}

}  // namespace

Dims convert_layout(const Dims& shape, TensorLayout layout) {
  const int rank = shape.rank();
  return layout == TensorLayout::bhsd && (rank == 3 || rank == 4) ? shape.swapped(rank - 3, rank - 2) : shape;
}

Tensor library_view(const Config& config, std::string_view name, const Tensor& stored, TensorLayout layout) {
  const TensorInfo* row = built_in(config, name);
  const int rank = stored.shape.rank();
  if (row != nullptr && row->axes == attention::Axes::per_key && layout == TensorLayout::bhsd && rank >= 2)
    return stored.transposed(rank - 2, rank - 1);
  if (row == nullptr || (!row->is_matrix() && row->axes != attention::Axes::column_groups)) return stored;
  return {stored.data, stored.dtype, convert_layout(stored.shape, layout), convert_layout(stored.strides, layout)};
}

Descriptions describe_inputs(const Config& config, const Shape& shape, Pass pass, TensorLayout layout) {
  const auto matrix = [&](std::int64_t rows, std::int64_t heads, int columns, std::optional<DType> dtype = {}) {
    return Tensor::contiguous(nullptr, dtype.value_or(config.dtype),
                              convert_layout({shape.batch, rows, heads, columns}, layout));
  };
  const int head_dim_v = config.head_dim_v.value_or(config.head_dim);
  Descriptions inputs{{key_of(TensorId::q), matrix(shape.queries, shape.heads, config.head_dim)},
                      {key_of(TensorId::k), matrix(shape.keys, shape.kv_heads, config.head_dim, config.kv_dtype)},
                      {key_of(TensorId::v), matrix(shape.keys, shape.kv_heads, head_dim_v, config.kv_dtype)}};
  if (pass == Pass::backward) inputs[key_of(TensorId::dout)] = matrix(shape.queries, shape.heads, head_dim_v);
  return inputs;
}

Descriptions describe_outputs(const Config& config, const Descriptions& inputs, TensorLayout layout,
                              const Gradients& wanted, Residual residual) {
  const bool runs_forward = !inputs.contains(key_of(TensorId::o));
  const bool runs_backward = inputs.contains(key_of(TensorId::dout));
  const auto has_its_name = [&](const TensorInfo& row) { return built_in(config, row.name) != nullptr; };
  Descriptions outputs;
  for (const TensorInfo& row : attention::tensor_table) {
    if (!has_its_name(row)) continue;
    // An extra output would change the generated code, so it is not asked for.
    const auto [presence, access] = row.role_in(Job::forward);
    const bool is_skipped = row.id == TensorId::lse_residual && !runs_backward && residual != Residual::always;
    if (runs_forward && access == Access::write && presence != Presence::extra && !is_skipped)
      outputs[key_of(row.id)] = describe_output(row, config, inputs, layout);
    if (!runs_backward || !row.gradient || !inputs.contains(key_of(row.id))) continue;
    const TensorInfo& gradient = describe(*row.gradient);
    if (gradient.role_in(Job::backward).access == Access::write && has_its_name(gradient))
      outputs[key_of(gradient.id)] = inputs.at(key_of(row.id));
  }
  for (const std::string& name : wanted) {
    if (runs_backward && inputs.contains(name)) outputs[gradient_name(name)] = inputs.at(name);
  }
  return outputs;
}

HostTensors random_inputs(const Config& config, const Shape& shape, Pass pass, TensorLayout layout) {
  // The seeds are arbitrary. Each tensor has its own, so that its values don't depend on the pass.
  constexpr auto seeds = std::to_array<std::pair<TensorId, int>>(
      {{TensorId::q, 113}, {TensorId::k, 107}, {TensorId::v, 118}, {TensorId::dout, 100}});
  const Descriptions described = describe_inputs(config, shape, pass, layout);
  HostTensors inputs;
  for (const auto& [id, seed] : seeds) {
    if (const auto like = described.find(key_of(id)); like != described.end())
      inputs[like->first] = HostTensor::random(like->second.dtype, like->second.shape, seed);
  }
  return inputs;
}

HostCall host_call(const Config& config, const HostTensors& tensors, TensorLayout layout) {
  auto call = tensors_named<HostCall>(config, [&](std::string_view name) {
    const auto found = tensors.find(std::string(name));
    return found == tensors.end() ? Tensor{} : library_view(config, name, found->second.view(), layout);
  });
  if (!call.v.given()) call.v = values_in_keys(config, call.k);
  return call;
}

Schedule compile(const Device& device, const Config& config, Pass pass, const ProblemClass& problem) {
  return pass == Pass::forward ? ForwardPlan::compile(device, config, problem).schedule()
                               : BackwardPlan::compile(device, config, problem).schedule();
}

Workload::Workload(const Device& device, Config config, HostTensors inputs, TensorLayout layout,
                   const RunOptions& options, const Gradients& wanted, Residual residual)
    : device_(device), config_(std::move(config)), inputs_(std::move(inputs)), layout_(layout), options_(options) {
  Descriptions described;
  for (const auto& [name, tensor] : inputs_) {
    placed_.try_emplace(name, device, tensor);
    described[name] = placed_.at(name).view();
  }
  for (const auto& [name, like] : describe_outputs(config_, described, layout, wanted, residual))
    placed_.try_emplace(name, device, HostTensor(like.dtype, like.shape));
  const auto find = [&](std::string_view name) {
    const auto found = placed_.find(std::string(name));
    return found == placed_.end() ? Tensor{} : library_view(config_, name, found->second.view(), layout);
  };
  forward_ = with_values_in_keys(config_, tensors_named<ForwardTensors>(config_, find));
  backward_ = with_values_in_keys(config_, tensors_named<BackwardTensors>(config_, find));

  const bool is_backward = backward_.dout.given();
  workspace_ = device.allocate(
      is_backward ? BackwardPlan::compile(device, config_, classify(backward_)).workspace_size(backward_, options)
                  : ForwardPlan::compile(device, config_, classify(forward_)).workspace_size(forward_, options));
  options_.workspace = {workspace_.data(), workspace_.size()};
  if (!is_backward || inputs_.contains(key_of(TensorId::o))) return;
  Config for_forward = config_;
  for_forward.schedule = {.kind = config_.schedule.kind};
  // A switch that gates a hardware feature keeps its instructions out of the code, so forward must follow backward.
  for (const auto& option : config_.schedule.switches) {
    const attention::SwitchInfo* row = attention::find_switch(option.first);
    if (row != nullptr && row->gates_feature) for_forward.schedule.switches.insert(option);
  }
  const ForwardPlan plan = ForwardPlan::compile(device, for_forward, classify(forward_));
  const Buffer memory = device.allocate(plan.workspace_size(forward_));
  plan.run(forward_, {.workspace = {memory.data(), memory.size()}, .seed = options.seed, .offset = options.offset});
  device.synchronize();
}

void Workload::launch() const {
  backward_.dout.given() ? backward(device_, config_, backward_, options_)
                         : forward(device_, config_, forward_, options_);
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
  HostTensors all = outputs();
  all.insert(inputs_.begin(), inputs_.end());
  const HostCall call = host_call(config_, all, layout_);
  std::vector<Deviation> deviations;
  if (!inputs_.contains(key_of(TensorId::o))) deviations = compare_forward(config_, call, effort, options_);
  if (call.dq.given())
    std::ranges::copy(compare_backward(config_, call, effort, options_), std::back_inserter(deviations));
  // Outputs start as NaN, so a row that was never written shows even if it is not in the sample.
  for (Deviation& deviation : deviations) {
    if (deviation.rows_checked < deviation.rows && has_nan(all.at(deviation.name))) deviation.error = INFINITY;
  }
  return deviations;
}

}  // namespace attnjit::tools
