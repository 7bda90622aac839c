// Attention sinks: one more logit in each row's softmax, which takes weight from the keys and has no value.
#pragma once

#include "attention/scores/softmax.hpp"

namespace attnjit::attention {

/// Returns a finished row's normaliser with its sink added, if the variant has sinks. Where several blocks share a
/// row's keys, `counts` must be true in only one of them.
Normaliser with_sink(const KernelContext& context, const Head& head, const Value& counts, const Normaliser& row);

}  // namespace attnjit::attention
