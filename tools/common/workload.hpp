// An attention problem that is ready to run and to check: its inputs on the host, and all its tensors on a device.
#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "bindings/named_tensors.hpp"
#include "common/host_tensor.hpp"
#include "common/reference.hpp"

namespace attnjit::tools {

/// Returns a built-in tensor's name as a key for the maps of tensors.
inline std::string key_of(TensorId id) { return std::string(name_of(id)); }

/// How the axes of q, k, v, o and their gradients are stored. The letters are batch, sequence, head and head dim.
enum class TensorLayout : std::uint8_t { bshd, bhsd };

/// Converts a matrix's shape or strides from the stored layout to the library's, which is bshd, or back again.
Dims convert_layout(const Dims& shape, TensorLayout layout);
/// Returns a stored tensor as the library takes it. The layout applies only to the built-in matrices, and to
/// the tensors that have a number for each of their rows of keys.
Tensor library_view(const Config& config, std::string_view name, const Tensor& stored, TensorLayout layout);

/// Returns the view of the first `head_dim_v` columns of k or of dk.
template <class View>
View values_in_keys(const Config& config, View k) {
  const int last = k.shape.rank() - 1;
  if (last >= 0) k.shape[last] = std::min<std::int64_t>(k.shape[last], config.head_dim_v.value_or(config.head_dim));
  return k;
}

/// Where the inputs have no v, the tools take the first `head_dim_v` columns of k for it, and those of dk for dv. This
/// fills in such views.
template <class Tensors>
Tensors with_values_in_keys(const Config& config, Tensors tensors) {
  if (tensors.v.given()) return tensors;
  tensors.v = values_in_keys(config, tensors.k);
  if constexpr (requires { tensors.dv; }) tensors.dv = values_in_keys(config, tensors.dk);
  return tensors;
}

struct Shape {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
};

/// Tensors by name, with their types and their shapes as stored, but with no data.
using Descriptions = std::map<std::string, Tensor>;

/// Describes q, k and v, and for backward also the gradient of o.
Descriptions describe_inputs(const Config& config, const Shape& shape, Pass pass, TensorLayout layout);
/// The names of those tensors of a function whose gradients are wanted.
using Gradients = std::vector<std::string>;
/// Whether forward writes an lse_residual only if backward follows, or always.
enum class Residual : std::uint8_t { for_backward, always };
/// Describes forward's outputs, unless o is an input. If do is an input, it also describes the gradient of each
/// built-in input that has one, and of each tensor that is `wanted`.
Descriptions describe_outputs(const Config& config, const Descriptions& inputs, TensorLayout layout,
                              const Gradients& wanted = {}, Residual residual = Residual::for_backward);

HostTensors random_inputs(const Config& config, const Shape& shape, Pass pass = Pass::forward,
                          TensorLayout layout = TensorLayout::bshd);

/// Returns views of the tensors, in the form that the float64 reference takes.
HostCall host_call(const Config& config, const HostTensors& tensors, TensorLayout layout);

/// Compiles a pass, and returns its schedule.
Schedule compile(const Device& device, const Config& config, Pass pass, const ProblemClass& problem);

class Workload {
 public:
  /// `inputs` holds q, k, v and any extras. If it also holds do, the pass is backward, and the configuration's schedule
  /// is for that pass. This constructor then runs forward, on the same kind of schedule, unless `inputs` holds o and
  /// lse too. The outputs start as NaN. `options` gives dropout's seed and offset, and any margin.
  Workload(const Device& device, Config config, HostTensors inputs, TensorLayout layout = TensorLayout::bshd,
           const RunOptions& options = {}, const Gradients& wanted = {}, Residual residual = Residual::for_backward);

  const ForwardTensors& forward_tensors() const { return forward_; }
  const BackwardTensors& backward_tensors() const { return backward_; }

  /// Enqueues the pass, after compiling it if need be.
  void launch() const;

  /// Waits for the pass, and downloads its outputs.
  HostTensors outputs() const;
  /// Waits for the pass, and compares its outputs with the float64 reference.
  std::vector<Deviation> check(double effort = default_effort) const;

 private:
  Device device_;
  Config config_;
  HostTensors inputs_;
  TensorLayout layout_;
  RunOptions options_;
  std::map<std::string, DeviceTensor> placed_;
  ForwardTensors forward_;
  BackwardTensors backward_;
  Buffer workspace_;
};

}  // namespace attnjit::tools
