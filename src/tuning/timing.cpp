#include "tuning/timing.hpp"

#include <algorithm>
#include <thread>

namespace attnjit::detail {

LaunchTime time_launch(const Device& device, Stream stream, const std::function<void()>& launch, const Bursts& bursts) {
  // More launches than this would fill the driver's queue, and the host would then wait for the GPU.
  constexpr double most_launches = 256;
  const double once = device.time(launch, stream);
  if (device.info().simulated) return {once, 1};
  const int launches = static_cast<int>(std::clamp(bursts.seconds / std::max(once, 1e-9), 1.0, most_launches));
  const auto burst = [&] {
    for (int n = 0; n < launches; ++n) launch();
  };
  std::vector<double> seconds;
  for (int number = 1; number <= bursts.count; ++number) {
    if (bursts.progress) bursts.progress(number);
    std::this_thread::sleep_for(bursts.rest);
    if (bursts.wake_first) launch();
    seconds.push_back(device.time(burst, stream));
  }
  return {median(seconds) / launches, launches};
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace attnjit::detail
