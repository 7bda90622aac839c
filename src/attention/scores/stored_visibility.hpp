// Which scores of a tile are visible, as bits.
#pragma once

#include <vector>

#include "tile/layout/layout.hpp"

namespace attnjit::attention {

/// The bits that a lane has loaded. Each of its rows starts a new word, whose lowest bit is for the lane's first
/// column.
struct StoredVisibility {
  static constexpr int word_bits = 32;

  /// If this is false, the block has no stored bits, and the words mean nothing.
  ir::Value exists;
  std::vector<ir::Value> words;

  // These two convert between such words and a condition for each element of the layout.
  static std::vector<ir::Value> pack(const tile::Layout& layout, const std::vector<ir::Value>& visible);
  static std::vector<ir::Value> unpack(const tile::Layout& layout, const std::vector<ir::Value>& words);
};

}  // namespace attnjit::attention
