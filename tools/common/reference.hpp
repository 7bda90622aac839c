// Attention in float64, to check results against.
#pragma once

#include "common/definition.hpp"
#include "common/deviation.hpp"

namespace attnjit::tools {

/// Rows are sampled if checking them all would take more multiplications than this.
constexpr double default_effort = 4e9;

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort = default_effort,
                                       const RunOptions& options = {});
/// Takes the call's o and lse as they are, as the library does. If rows are sampled, only dq, dk and dv are checked.
std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort = default_effort,
                                        const RunOptions& options = {});

}  // namespace attnjit::tools
