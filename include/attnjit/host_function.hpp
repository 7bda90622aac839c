// Score and mask functions on the host, for checking and for drawing them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attnjit/config.hpp"

namespace attnjit {

namespace expr {
class Expression;
}

/// The names of the tensors that its score and mask functions index. Faults in their text are left for compiling.
std::vector<std::string> indexed_tensors(const Config& config);

/// Computes in float64 what a kernel computes in float32.
class HostFunction {
 public:
  struct Point {
    double score = 0;
    int b = 0, h = 0, q = 0, kv = 0;
  };
  /// Gives an element of a tensor. It must clamp the indices.
  using Read = std::function<double(const std::string& tensor, std::span<const int> indices)>;

  /// Throws UsageError, with the column, for a fault in the text.
  HostFunction(std::string_view text, const IndexedClasses& tensors);

  /// A condition gives 0 or 1. Each place in the text that indexes a tensor reads once, always in the same order.
  double operator()(const Point& point, const Read& read = {}) const;

 private:
  std::shared_ptr<const expr::Expression> expression_;
};

}  // namespace attnjit
