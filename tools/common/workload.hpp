// A whole attention problem: inputs on the host, and all tensors on a device.
#pragma once

#include <map>
#include <string>

#include "common/host_tensor.hpp"
#include "common/reference.hpp"

namespace attnjit::tools {

/// The order in memory of the axes of q, k, v and o: batch, sequence, head, head_dim.
enum class AxisOrder : std::uint8_t { bshd, bhsd };

/// Turns a shape as it is stored into one as the library takes it, and back.
Dims reorder(const Dims& shape, AxisOrder order);

struct Shape {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
};

HostTensors random_inputs(const Config& config, const Shape& shape, Pass pass = Pass::forward,
                          AxisOrder order = AxisOrder::bshd);

/// Compiles a pass, and returns its schedule.
Schedule compile(const Device& device, const Config& config, Pass pass, const ProblemClass& problem);

class Workload {
 public:
  /// `inputs` holds q, k and v. With do, and perhaps dlse, the pass is backward, and the configuration's schedule is
  /// for that; forward then runs here, on the same kind of schedule, unless `inputs` also holds o and lse.
  /// Outputs start as NaN.
  Workload(const Device& device, Config config, HostTensors inputs, AxisOrder order = AxisOrder::bshd);

  const ForwardTensors& forward_tensors() const { return forward_; }
  const BackwardTensors& backward_tensors() const { return backward_; }

  /// Starts the pass, compiling if need be.
  void launch() const;

  /// These wait for it.
  HostTensors outputs() const;
  std::vector<Deviation> check(double effort = default_effort) const;

 private:
  void prepare_backward();
  /// Puts the input of this name on the device. If there is none: no tensor, or an output of this type and shape.
  Tensor place(const std::string& name);
  Tensor place(const std::string& name, DType dtype, const Dims& shape);

  Device device_;
  Config config_;
  HostTensors inputs_;
  AxisOrder order_;
  std::map<std::string, DeviceTensor> placed_;
  ForwardTensors forward_;
  BackwardTensors backward_;
  Buffer workspace_;
};

}  // namespace attnjit::tools
