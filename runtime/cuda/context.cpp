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
  Handle context = nullptr;
  check(driver().current_context(&context), "find the current context");
  int current = -1;
  if (context != nullptr) check(driver().current_device(&current), "find the current device");
  if (current == gpu.handle()) return;
  // The CUDA runtime takes a thread with no context to be on device 0, so leaving that device's primary context current
  // changes nothing that it can see. It saves every later launch the time of a push and a pop.
  if (context == nullptr && gpu.handle() == 0) {
    check(driver().set_context(gpu.primary_context()), "make a context current");
    return;
  }
  check(driver().push_context(gpu.primary_context()), "make a context current");
  pushed_ = true;
}

unsigned long long ContextScope::id() {
  unsigned long long id = 0;
  check(driver().context_id(nullptr, &id), "identify the current context");
  return id;
}

ContextScope::~ContextScope() {
  Handle popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

bool is_capturing(Handle stream) {
  int status = not_capturing;
  check(driver().capture_status(stream, &status), "say whether the stream is being captured");
  return status != not_capturing;
}

}  // namespace attnjit::cuda
