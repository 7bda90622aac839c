// All that a variant does to a block of scores.
#pragma once

#include "attention/scores/dropout.hpp"
#include "attention/scores/score_function.hpp"
#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

struct Features {
  explicit Features(const KernelContext& context) : score_function(context), visibility(context), dropout(context) {}

  ScoreFunction score_function;
  Visibility visibility;
  Dropout dropout;
};

}  // namespace attnjit::attention
