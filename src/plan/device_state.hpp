// What the handles to one device share.
#pragma once

#include <memory>

#include "plan/executable.hpp"
#include "runtime/cache/memory_cache.hpp"

namespace attnjit::detail {

struct DeviceState {
  explicit DeviceState(std::unique_ptr<runtime::Device> opened) : device(std::move(opened)) {}

  static DeviceState& of(const Device& handle) { return *handle.state_; }

  std::unique_ptr<runtime::Device> device;
  runtime::MemoryCache<plan::Request, const Executable> executables;
};

}  // namespace attnjit::detail
