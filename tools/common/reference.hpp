// Comparing the outputs of a pass with attention computed in float64.
#pragma once

#include "common/definition.hpp"
#include "common/deviation.hpp"

namespace attnjit::tools {

/// The `effort` of a comparison is a number of multiplications. If all rows would take more, a sample is compared.
constexpr double default_effort = 4e9;

std::vector<Deviation> compare_forward(const Config& config, const HostCall& call, double effort = default_effort,
                                       const RunOptions& options = {});
/// This trusts the call's o and lse, as the library does. But if the call has an lse_residual, a row with a coarse lse
/// is normalised afresh over the call's keys. If rows are sampled, the gradients of a bias and of the functions'
/// tensors are not checked, since they may be sums over all rows. If the call has no dv, dk must hold both gradients.
std::vector<Deviation> compare_backward(const Config& config, const HostCall& call, double effort = default_effort,
                                        const RunOptions& options = {});

}  // namespace attnjit::tools
