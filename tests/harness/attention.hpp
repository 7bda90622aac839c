// Running attention on a device and comparing it with the float64 reference.
#pragma once

#include <functional>

#include "common/workload.hpp"

namespace attnjit::test {

/// A device, and the kind of schedule to run on it.
struct Backend {
  Device device;
  ScheduleKind kind;

  Config configure(Config config) const;
};

/// Returns a backend for each kind of kernel that the simulator runs, or with `on_gpu` for each that the GPU has. If
/// there is no GPU, it marks the test as skipped and returns none. If ATTNJIT_TEST_TARGET is set, there is only
/// one backend, which has that target and its default schedules.
std::vector<Backend> backends(bool on_gpu);
/// Returns only the backends of one kind of schedule, and marks the test as skipped if there are none.
std::vector<Backend> backends(bool on_gpu, ScheduleKind kind);

void check_results(const std::vector<tools::Deviation>& deviations);
void check_attention(const Backend& backend, const Config& config, const tools::HostTensors& inputs);
void check_attention(const Backend& backend, const Config& config, const tools::Shape& shape,
                     Pass pass = Pass::forward);

/// Checks `count` random schedules, of those that the library accepts.
void check_random_schedules(const Backend& backend, Pass pass, int count);

tools::HostTensors results(const Backend& backend, const Config& config, const tools::HostTensors& inputs,
                           const RunOptions& options = {});

/// Returns how many of the tensor's elements are infinite or NaN.
int non_finite(const tools::HostTensor& tensor);

tools::HostTensor tensor_of(DType dtype, const std::vector<float>& values);
/// Adds "cu_seqlens_q" or "cu_seqlens_k", and joins the sequences of that side's tensors.
void pack(tools::HostTensors& inputs, const std::string& boundaries, const std::vector<float>& values);

/// Replaces each element of a [batch, row, head, column] tensor by `change(element, row)`.
void rewrite(tools::HostTensor& tensor, const std::function<float(float, std::int64_t)>& change);

}  // namespace attnjit::test

/// Defines a test of `backend` that runs on the simulator under `tag`, and on the GPU under [gpu].
#define BACKEND_TEST(function, name, tag)                                                \
  static void function(const Backend& backend);                                          \
  TEST_CASE(name, tag) { std::ranges::for_each(backends(false), function); }             \
  TEST_CASE(name " (GPU)", "[gpu]") { std::ranges::for_each(backends(true), function); } \
  static void function(const Backend& backend)

/// Defines such a test for only one kind of schedule: `cooperative`, `specialised` or `latent`.
#define SCHEDULE_TEST(kind, function, name, tag)                                                             \
  static void function(const Backend& backend);                                                              \
  TEST_CASE(name, tag) { std::ranges::for_each(backends(false, ScheduleKind::kind), function); }             \
  TEST_CASE(name " (GPU)", "[gpu]") { std::ranges::for_each(backends(true, ScheduleKind::kind), function); } \
  static void function(const Backend& backend)
