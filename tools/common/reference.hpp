// Attention in float64, to check results against.
#pragma once

#include <string>
#include <vector>

#include "attnjit/attnjit.hpp"

namespace attnjit::tools {

/// How far one output is from the reference.
struct Deviation {
  std::string name;
  /// The larger of the relative L2 error and a third of the largest error relative to the largest value. For lse, the
  /// largest of |error| / (1 + |value| / 8). Infinite for a NaN or a misplaced infinity.
  double error = 0;
  double tolerance = 0;
  /// How many of the output's rows were compared, of how many.
  std::int64_t rows_checked = 0;
  std::int64_t rows = 0;

  bool acceptable() const { return error <= tolerance; }
};

/// A call's tensors, in host memory and with any strides.
struct HostCall {
  ConstTensor q{}, k{}, v{}, o{}, lse{}, dout{}, dlse{}, dq{}, dk{}, dv{};
};

/// Rows are sampled if checking them all would take more multiplications than this.
constexpr double default_effort = 4e9;

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort = default_effort);

/// Takes the call's o and lse as they are, as the library does.
std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort = default_effort);

}  // namespace attnjit::tools
