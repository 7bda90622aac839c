// Timing a launch on a device, for the tuner and for the command line's benchmark.
//
// This header needs only the public API, so that both can use it.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "attnjit/device.hpp"

namespace attnjit::detail {

/// A GPU under a power limit slows down within tens of milliseconds, so it is timed in bursts with rests between them.
struct Bursts {
  int count;
  /// About how long each burst keeps the GPU busy.
  double seconds;
  std::chrono::milliseconds rest;
  /// Whether one launch that isn't timed wakes the GPU after each rest.
  bool wake_first = false;
  /// If this is set, it is called before each burst with the burst's number, counted from 1.
  std::function<void(int)> progress{};
};

struct LaunchTime {
  /// The device's time for one launch, in the median burst.
  double seconds;
  int launches_in_burst;
};

/// Times `launch`, which must enqueue its work on `stream`. The simulator has no power limit, and is timed only once.
LaunchTime time_launch(const Device& device, Stream stream, const std::function<void()>& launch, const Bursts& bursts);

/// Returns the middle value, or the larger of the two in the middle. There must be at least one.
double median(std::vector<double> values);

}  // namespace attnjit::detail
