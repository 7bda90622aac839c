// Work that is recorded once and replayed.
#pragma once

#include <functional>

#include "attnjit/device.hpp"

namespace attnjit::test {

/// A CUDA graph on an NVIDIA GPU. Any other device just does the work again.
class Graph {
 public:
  Graph(const Device& device, std::function<void(Stream)> work);

  /// Returns when the work is done.
  void replay() const;

 private:
  Device device_;
  std::function<void(Stream)> work_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> executable_;
};

}  // namespace attnjit::test
