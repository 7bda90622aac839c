// Score and mask functions on the host, for checking and for drawing them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attnjit/config.hpp"

namespace attnjit {

/// Returns the names of the tensors that a configuration's score and mask functions index. It doesn't report faults in
/// their text; compiling does.
std::vector<std::string> indexed_tensors(const Config& config);

/// A parsed score or mask function. It computes in float64 what a kernel computes in float32.
class HostFunction {
 public:
  struct Point {
    double score = 0;
    int b = 0, h = 0, q = 0, kv = 0;
  };
  /// The caller's way to read one element of a named tensor. It must clamp the indices to the tensor's shape, as
  /// kernels do.
  using Read = std::function<double(const std::string& tensor, std::span<const int> indices)>;

  /// Parses a function. If the text has a fault, it throws a UsageError that gives the column.
  HostFunction(std::string_view text, const IndexedClasses& tensors);

  /// Evaluates the function at one point; a condition gives 0 or 1. `read` is called once for each place in the text
  /// that indexes a tensor, always in the same order.
  double operator()(const Point& point, const Read& read = {}) const;

 private:
  struct Step;

  std::shared_ptr<const std::vector<Step>> steps_;
};

}  // namespace attnjit
