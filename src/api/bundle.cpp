// The public functions that compile plans ahead of their calls: into a bundle, or into a device's memory.
#include "attnjit/bundle.hpp"

#include <set>

#include "call/deferred_request.hpp"
#include "call/stored_name.hpp"
#include "run/backend.hpp"
#include "run/device_state.hpp"
#include "stored/bundle_file.hpp"
#include "stored/tuning_file.hpp"
#include "support/error.hpp"
#include "support/parallel.hpp"

namespace attnjit {
namespace {

using detail::BundledPlan;

BundledPlan build(const detail::Request& request, Target target, const BundleOptions& options) {
  // A bundle goes to other machines, so it gets an unproved schedule only where the request or a tuning names one.
  ir::TargetInfo wary = ir::describe(target);
  wary.withholds_unproved = {true, true};
  detail::Generated generated(
      options.tuned_for.empty() ? request : detail::tuned(request, ir::describe(target), options.tuned_for), wary);
  generated.program.target = &ir::describe(target);
  std::string binary = detail::backend_of(generated.program).binary(generated.program);
  for (ir::Kernel& kernel : generated.program.kernels)
    std::erase_if(kernel.body, [](const ir::Instruction& each) { return each.op != ir::Op::await_earlier; });
  return {std::string(target.name()), stored_name(request),         request.schedule,
          generated.schedule,         std::move(generated.program), std::move(binary)};
}

}  // namespace

void write_bundle(const std::filesystem::path& file, std::span<const PlanRequest> requests,
                  std::span<const Target> targets, const BundleOptions& options) {
  std::set<std::pair<Target, detail::Request>> distinct;
  for (const Target target : targets) {
    for (const PlanRequest& each : requests) {
      detail::Request request = detail::DeferredRequest::of(each).request;
      request.hints = {};
      distinct.emplace(target, std::move(request));
    }
  }
  if (distinct.empty() || distinct.size() > detail::max_bundled_plans) {
    refuse("{} request(s) for {} target(s) make {} plans; a bundle has 1 to {}", requests.size(), targets.size(),
           distinct.size(), detail::max_bundled_plans);
  }
  if (!options.tuned_for.empty()) detail::check_has_tunings(options.tuned_for);
  const std::vector jobs(distinct.begin(), distinct.end());
  std::vector<BundledPlan> plans(jobs.size());
  in_parallel(jobs.size(), [&](std::size_t n) {
    const auto& [target, request] = jobs[n];
    try {
      plans[n] = build(request, target, options);
    } catch (const UsageError& error) {
      refuse("{} for {}: {}", stored_name(request), target.name(), error.what());
    }
  });
  detail::write_bundle_file(file, plans);
}

void warm(const Device& device, std::span<const PlanRequest> requests) {
  in_parallel(requests.size(), [&](std::size_t n) {
    const detail::DeferredRequest& deferred = detail::DeferredRequest::of(requests[n]);
    detail::DeviceState::of(device).plans.keep(detail::Executable::find(device, deferred.request, deferred.signature));
  });
}

}  // namespace attnjit
