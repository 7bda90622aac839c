// Whether a device may still run the launches of a plan.
#pragma once

#include <deque>
#include <mutex>

#include "attnjit/error.hpp"
#include "runtime/device.hpp"

namespace attnjit::detail {

class LaunchLog {
 public:
  /// Calls `launch`, which puts work on the stream, and keeps track of when that work finishes.
  template <class Launch>
  void add(runtime::Device& device, Stream stream, Launch launch) try {
    launch();
    runtime::Progress progress = device.watch(stream);
    const std::scoped_lock lock(mutex_);
    forget_finished();
    if (!progress) endless_ = true;
    if (!endless_) unfinished_.push_back(std::move(progress));
  } catch (const DeviceError&) {
    // Some of the kernels may have been launched before the error, and there is no way to tell when they finish.
    const std::scoped_lock lock(mutex_);
    endless_ = true;
    throw;
  }

  /// Returns whether some launch can never be known to be over, as when a graph has captured it.
  bool is_endless() {
    const std::scoped_lock lock(mutex_);
    return endless_;
  }

  bool is_over() {
    const std::scoped_lock lock(mutex_);
    forget_finished();
    return !endless_ && unfinished_.empty();
  }

 private:
  void forget_finished() {
    while (!unfinished_.empty() && unfinished_.front()()) unfinished_.pop_front();
  }

  std::mutex mutex_;
  std::deque<runtime::Progress> unfinished_;
  bool endless_ = false;
};

}  // namespace attnjit::detail
