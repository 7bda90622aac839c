// Attention sinks: one more logit in each row's softmax, which takes weight from the keys and has no value.
#pragma once

#include "attention/scores/softmax.hpp"

namespace attnjit::attention {

/// Returns a finished row's normaliser with its sinks added, if the variant has any. It is row `row` of a tile of these
/// `heads` that starts at `first_query`. Where several blocks share its keys, `counts` must be true in only one.
Normaliser with_sinks(const KernelContext& context, const Head& heads, const Value& first_query, const Value& row,
                      const Value& counts, const Normaliser& keys);

}  // namespace attnjit::attention
