// What the handles to one device share.
#pragma once

#include <memory>

#include "run/plan_cache.hpp"
#include "stored/verification_file.hpp"

namespace attnjit::detail {

struct DeviceState {
  explicit DeviceState(std::unique_ptr<runtime::Device> opened) : device(std::move(opened)) {}

  static DeviceState& of(const Device& handle) { return *handle.state_; }

  /// Returns the target to generate code for, without what the driver lacks or what has yet to pass on this GPU.
  const ir::TargetInfo& usable_target() {
    const std::scoped_lock lock(mutex_);
    const DeviceInfo& info = device->info();
    if (!usable_) usable_ = info.simulated ? device->usable_target() : as_verified(device->usable_target(), info.model);
    return *usable_;
  }

  std::unique_ptr<runtime::Device> device;
  PlanCache plans;

 private:
  std::mutex mutex_;
  std::optional<ir::TargetInfo> usable_;
};

inline const ir::TargetInfo& usable_target(const Device& device) { return DeviceState::of(device).usable_target(); }

}  // namespace attnjit::detail
