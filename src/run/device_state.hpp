// What the handles to one device share.
#pragma once

#include <memory>

#include "run/plan_cache.hpp"

namespace attnjit::detail {

struct DeviceState {
  explicit DeviceState(std::unique_ptr<runtime::Device> opened) : device(std::move(opened)) {}

  static DeviceState& of(const Device& handle) { return *handle.state_; }

  std::unique_ptr<runtime::Device> device;
  PlanCache plans;
};

inline const ir::TargetInfo& usable_target(const Device& device) {
  return DeviceState::of(device).device->usable_target();
}

}  // namespace attnjit::detail
