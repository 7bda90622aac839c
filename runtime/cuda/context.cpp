#include "runtime/cuda/context.hpp"

#include "support/error.hpp"

namespace attnjit::cuda {

Gpu::Gpu(int ordinal) {
  int count = 0;
  check(driver().device_count(&count), "count its devices");
  if (ordinal >= count) refuse("there is no cuda:{}; the driver has {} device(s), numbered from 0", ordinal, count);
  check(driver().get_device(&handle_, ordinal), "find the device");
}

int Gpu::attribute(int which) const {
  int value = 0;
  check(driver().device_attribute(&value, which, handle_), "describe the device");
  return value;
}

Handle Gpu::primary_context() const {
  const std::scoped_lock lock(mutex_);
  if (primary_ == nullptr) check(driver().retain_primary(&primary_, handle_), "create a context");
  return primary_;
}

ContextScope::ContextScope(const Gpu& gpu) {
  int current = 0;
  if (driver().current_device(&current) == success && current == gpu.handle()) return;
  check(driver().push_context(gpu.primary_context()), "make a context current");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

}  // namespace attnjit::cuda
