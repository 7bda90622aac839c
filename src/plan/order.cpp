#include "plan/order.hpp"

#include <map>
#include <mutex>

#include "plan/executable.hpp"
#include "plan/public_call.hpp"
#include "support/parallel.hpp"

namespace attnjit {
namespace {

struct Record {
  std::mutex mutex;
  std::map<plan::Request, PlanRequest> requests;
};

Record& the_record() {
  static auto& record = *new Record;
  return record;
}

}  // namespace

PlanRequest detail::Order::make(const plan::Request& request, plan::CallTensors signature) {
  Order order{request, {signature.begin(), signature.end()}};
  for (plan::NamedTensor& tensor : order.signature) {
    tensor.view = {};
    // That name is the caller's memory.
    if (tensor.presence == plan::Presence::indexed) tensor.name = {};
  }
  return PlanRequest(std::make_shared<const Order>(std::move(order)));
}

void detail::Order::record(const plan::Request& request, plan::CallTensors signature) {
  const std::scoped_lock lock(the_record().mutex);
  the_record().requests.emplace(request, make(request, signature));
}

PlanRequest::PlanRequest(const Config& config, Pass pass, const ProblemClass& problem)
    : PlanRequest(detail::Order::make({config, pass, problem}, plan::Call::signature(pass, problem.indexed.size()))) {}

std::vector<PlanRequest> plans_requested() {
  const std::scoped_lock lock(the_record().mutex);
  std::vector<PlanRequest> all;
  for (const auto& [key, request] : the_record().requests) all.push_back(request);
  return all;
}

void warm(const Device& device, std::span<const PlanRequest> requests) {
  in_parallel(requests.size(), [&](std::size_t n) {
    const detail::Order& order = detail::Order::of(requests[n]);
    detail::Executable::find(device, order.request, order.signature);
  });
}

}  // namespace attnjit
