// A request with all that it takes to compile it later, and the record of those that have been made.
#pragma once

#include <vector>

#include "attnjit/bundle.hpp"
#include "call/call.hpp"
#include "call/request.hpp"

namespace attnjit::detail {

struct Order {
  static const Order& of(const PlanRequest& request) { return *request.order_; }
  static PlanRequest make(const plan::Request& request, plan::CallTensors signature);
  /// Adds it to `plans_requested`.
  static void record(const plan::Request& request, plan::CallTensors signature);

  plan::Request request;
  std::vector<plan::NamedTensor> signature;
};

}  // namespace attnjit::detail
