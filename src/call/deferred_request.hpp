// A request with all that it takes to compile it later, and the record of those that have been made.
#pragma once

#include <vector>

#include "attnjit/bundle.hpp"
#include "call/call.hpp"
#include "call/request.hpp"

namespace attnjit::detail {

struct DeferredRequest {
  static const DeferredRequest& of(const PlanRequest& request) { return *request.deferred_; }
  static PlanRequest make(const Request& request, CallTensors signature);
  /// Adds a request to those that `plans_requested` returns.
  static void record(const Request& request, CallTensors signature);

  Request request;
  std::vector<NamedTensor> signature;
};

}  // namespace attnjit::detail
