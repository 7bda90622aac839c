// What the handles to one device share.
#pragma once

#include <memory>

#include "run/plan_cache.hpp"

namespace attnjit::detail {

struct DeviceState {
  explicit DeviceState(std::unique_ptr<runtime::Device> opened) : device(std::move(opened)) {}

  static DeviceState& of(const Device& handle) { return *handle.state_; }

  std::unique_ptr<runtime::Device> device;
  plan::PlanCache plans;
};

}  // namespace attnjit::detail

namespace attnjit::plan {

inline const ir::TargetInfo& usable_target(const Device& device) {
  return detail::DeviceState::of(device).device->usable_target();
}

}  // namespace attnjit::plan
