#include "call/deferred_request.hpp"

#include <map>
#include <mutex>

#include "call/public_call.hpp"
#include "support/error.hpp"

namespace attnjit {
namespace {

// The record is bounded so that it can't grow for ever, but has room for the plans of several bundles.
constexpr std::size_t max_recorded = 16384;

struct Record {
  std::mutex mutex;
  std::map<detail::Request, PlanRequest> requests;
  /// After an overflow the record is left empty, since an incomplete one would make a bundle that lacks plans.
  bool overflowed = false;
};

Record& the_record() {
  static auto& record = *new Record;
  return record;
}

}  // namespace

PlanRequest detail::DeferredRequest::make(const detail::Request& request, detail::CallTensors signature) {
  DeferredRequest deferred{request, {signature.begin(), signature.end()}};
  for (detail::NamedTensor& tensor : deferred.signature) {
    tensor.view = {};
    // An indexed tensor's name points into the caller's memory, which may not outlive the call.
    if (!tensor.is_built_in()) tensor.name = {};
  }
  return PlanRequest(std::make_shared<const DeferredRequest>(std::move(deferred)));
}

void detail::DeferredRequest::record(const detail::Request& request, detail::CallTensors signature) {
  Record& record = the_record();
  const std::scoped_lock lock(record.mutex);
  if (record.overflowed) return;
  record.requests.emplace(request, make(request, signature));
  record.overflowed = record.requests.size() > max_recorded;
  if (record.overflowed) record.requests.clear();
}

PlanRequest::PlanRequest(const Config& config, Pass pass, const ProblemClass& problem)
    : PlanRequest(detail::DeferredRequest::make({config, pass, problem},
                                                detail::Call::signature(pass, problem.indexed.size()))) {}

std::vector<PlanRequest> plans_requested() {
  const std::scoped_lock lock(the_record().mutex);
  if (the_record().overflowed) {
    refuse(
        "this process has needed more than {} plans, and no longer lists them; pass a function's changing numbers in a "
        "tensor, not in its text",
        max_recorded);
  }
  std::vector<PlanRequest> all;
  for (const auto& [key, request] : the_record().requests) all.push_back(request);
  return all;
}

}  // namespace attnjit
