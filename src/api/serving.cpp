// The public functions for the small kernels that an inference engine runs around forward.
#include "call/deferred_request.hpp"
#include "call/public_call.hpp"
#include "call/validate.hpp"
#include "run/executable.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace {

detail::Request checked_request(detail::Job job, detail::CallTensors tensors) {
  detail::Request request(job, {});
  for (const detail::NamedTensor& tensor : tensors) {
    if (tensor.view.given()) request.variant.tensors.emplace(tensor.info().id, TensorClass{tensor.view.dtype});
  }
  detail::validate(tensors, request.variant, {});
  return request;
}

detail::Request append_request(detail::CallTensors tensors, const AppendOptions& options) {
  detail::Request request = checked_request(detail::Job::append, tensors);
  if (options.interleaved && !request.variant.has(detail::TensorId::cos))
    refuse("interleaved is for a rotary embedding, but there is no cos");
  request.variant.interleaved = options.interleaved;
  return request;
}

}  // namespace

PlanRequest PlanRequest::for_append(const AppendTensors& tensors, const AppendOptions& options) {
  const detail::Call all(tensors);
  return detail::DeferredRequest::make(append_request(all, options), all);
}

PlanRequest PlanRequest::for_merge(const MergeTensors& tensors) {
  const detail::Call all(tensors);
  return detail::DeferredRequest::make(checked_request(detail::Job::merge, all), all);
}

void merge(const Device& device, const MergeTensors& tensors, const MergeOptions& options) {
  const detail::Call all(tensors);
  detail::Executable::find(device, checked_request(detail::Job::merge, all), all)
      ->run(all, {}, {.stream = options.stream});
}

void append(const Device& device, const AppendTensors& tensors, const AppendOptions& options) {
  const detail::Call all(tensors);
  detail::Executable::find(device, append_request(all, options), all)->run(all, {}, {.stream = options.stream});
}

}  // namespace attnjit
