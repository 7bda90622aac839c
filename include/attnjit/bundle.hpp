// Having kernels ready before their first call: compiled in advance, or shipped in a file.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attnjit/config.hpp"
#include "attnjit/device.hpp"

namespace attnjit {

namespace detail {
struct DeferredRequest;
}

/// What one plan is compiled from, on any device.
class PlanRequest {
 public:
  PlanRequest(const Config& config, Pass pass, const ProblemClass& problem = {});

 private:
  friend struct detail::DeferredRequest;
  explicit PlanRequest(std::shared_ptr<const detail::DeferredRequest> deferred) : deferred_(std::move(deferred)) {}

  std::shared_ptr<const detail::DeferredRequest> deferred_;
};

/// All that this process has needed so far, on the simulator too. Those of `merge`, `append` and `find_block_mask` can
/// only be had this way. Throws UsageError if there have been more than 16,384, which is as many as are remembered.
std::vector<PlanRequest> plans_requested();

/// Compiles and loads them, on all cores. They stay in memory however many plans follow.
void warm(const Device& device, std::span<const PlanRequest> requests);

struct BundleOptions {
  /// A `DeviceInfo::model` whose schedules to take from the tuning file. If empty, they are the defaults.
  std::string tuned_for{};
};

/// Compiles each request for each target, with ptxas or the AMD back end and no GPU. The file is written whole or not
/// at all.
void write_bundle(const std::filesystem::path& file, std::span<const PlanRequest> requests,
                  std::span<const Target> targets, const BundleOptions& options = {});

struct BundleEntry {
  std::string target;
  std::string problem;
  Schedule schedule;
  std::size_t bytes = 0;
};

std::vector<BundleEntry> list_bundle(const std::filesystem::path& file);

/// From now on a plan that is not in memory comes from this file if it has it, or else from one loaded earlier.
/// $ATTNJIT_BUNDLE names files to load first, with ':' between them. A bundle is code: load only those that you trust.
void load_bundle(const std::filesystem::path& file);

/// While it is off, a plan that is neither in memory nor in a bundle is a UsageError. It starts as off if
/// $ATTNJIT_NO_COMPILE is set.
void allow_compiling(bool allowed);

}  // namespace attnjit
