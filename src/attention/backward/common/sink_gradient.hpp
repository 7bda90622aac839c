// The gradient of the attention sinks.
#pragma once

#include "attention/backward/common/backward_pass.hpp"
#include "attention/backward/common/statistics.hpp"

namespace attnjit::attention {

/// Stores the gradient of a query's own sink, and leaves its share of the gradient of its head's sink in the workspace.
/// Each is left out unless it is wanted.
void store_sink_term(const KernelContext& context, const BackwardPass& pass, const Head& head, const Value& row,
                     const Statistics& statistics);
/// Adds the kernel that sums each head's shares, in a fixed order.
void build_sink_gradient(const BackwardPass& pass);

}  // namespace attnjit::attention
