// Having kernels ready before their first call: compiled in advance, or shipped in a file.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attnjit/append.hpp"
#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/merge.hpp"

namespace attnjit {

namespace detail {
struct DeferredRequest;
}

/// All that is needed to compile one plan later, for any device or target.
class PlanRequest {
 public:
  PlanRequest(const Config& config, Pass pass, const ProblemClass& problem = {});
  /// These two request the kernel that `append` or `merge` needs for tensors of these types. No data is read.
  static PlanRequest for_append(const AppendTensors& tensors, const AppendOptions& options = {});
  static PlanRequest for_merge(const MergeTensors& tensors);

 private:
  friend struct detail::DeferredRequest;
  explicit PlanRequest(std::shared_ptr<const detail::DeferredRequest> deferred) : deferred_(std::move(deferred)) {}

  std::shared_ptr<const detail::DeferredRequest> deferred_;
};

/// Returns a request for every plan that this process has needed so far, on any device including the simulator. This is
/// the only way to get requests for `find_block_mask`. At most 16,384 are remembered, and it
/// throws UsageError if there have been more.
std::vector<PlanRequest> plans_requested();

/// Compiles the requested plans on all cores, and loads them. They are never unloaded, however full the cache of plans
/// becomes.
void warm(const Device& device, std::span<const PlanRequest> requests);

struct BundleOptions {
  /// The `DeviceInfo::model` whose schedules are taken from the tuning file. If it is empty, the bundle has the default
  /// schedules.
  std::string tuned_for{};
};

/// Compiles each request for each target, and writes the results to a bundle. It needs ptxas or the AMD back end, but
/// no GPU. The file is written whole or not at all.
void write_bundle(const std::filesystem::path& file, std::span<const PlanRequest> requests,
                  std::span<const Target> targets, const BundleOptions& options = {});

/// One plan of a bundle. `problem` is the name of its configuration and problem class, and `bytes` is the size of its
/// binary.
struct BundleEntry {
  std::string target;
  std::string problem;
  Schedule schedule;
  std::size_t bytes = 0;
};

std::vector<BundleEntry> list_bundle(const std::filesystem::path& file);

/// Makes later plans that are not in memory come from this bundle if it has them, or else from one loaded earlier.
/// $ATTNJIT_BUNDLE names bundles to load first, with ':' between them. A bundle is code, so load only those that you
/// trust.
void load_bundle(const std::filesystem::path& file);

/// Allows or forbids compiling. While it is forbidden, needing a plan that is neither in memory nor in a bundle is a
/// UsageError. It is forbidden from the start if $ATTNJIT_NO_COMPILE is set.
void allow_compiling(bool allowed);

}  // namespace attnjit
