// The factors that a quantised cache has for each of its keys and values.
//
// A key's factor multiplies its column of q·k, and a value's multiplies its column of the weights. So the matmuls take
// K and V as they are stored.
#pragma once

#include "attention/scores/softmax.hpp"
#include "tile/layout/line_values.hpp"

namespace attnjit::attention {

class TokenDescales {
 public:
  /// Every block's scores must have the layout of `scores`. If the weights will be rounded to a type of little range,
  /// this has the softmax keep them within it once they are multiplied.
  TokenDescales(const KernelContext& context, const tile::RegisterTile& scores, tile::Axis query_axis,
                OnlineSoftmax& softmax);

  /// Loads a block's factors, and applies those of the keys to its products q·k.
  void apply_to_products(const ScoreBlock& block) const;
  /// Applies the factors of the values to the same block's weights, whose sums must already have been taken.
  void apply_to_weights(const tile::RegisterTile& weights) const;

 private:
  KernelContext context_;
  std::optional<tile::LineValues> of_keys_;
  std::optional<tile::LineValues> of_values_;
};

}  // namespace attnjit::attention
