// Attention sinks: one more logit in each row's softmax, which takes weight from the keys and has no value.
#pragma once

#include "attention/scores/softmax.hpp"

namespace attnjit::attention {

/// Returns the sinks of row `row` of a tile of these `heads` that starts at `first_query`, as parts of the row's sum.
/// Where several thread blocks share the row's keys, `counts` must be true in only one.
std::vector<LogSum> sinks_of(const KernelContext& context, const Head& heads, const Value& first_query,
                             const Value& row, const Value& counts);

/// Returns a finished row's normaliser with these sinks added.
Normaliser with_sinks(const Normaliser& keys, std::vector<LogSum> sinks);

}  // namespace attnjit::attention
