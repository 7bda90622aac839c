// What becomes of a tile's dK and dV once it has seen its queries: they are scaled, and go to their tensors or, if the
// tile is one of several parts, to the workspace.
#pragma once

#include "attention/addressing/tensors.hpp"
#include "attention/backward/common/key_tiles.hpp"

namespace attnjit::attention {

class KeyResults {
 public:
  explicit KeyResults(const KeyTiles& tiles)
      : tiles_(tiles),
        dk_(tiles.context, TensorId::dk, Access::write),
        dv_(tiles.context, TensorId::dv, Access::write) {}

  /// Scales the sums in place, and stores them. They are the tile's columns from `first_column` on.
  void store(const KeyTile& tile, const tile::RegisterTile& sums, PartSums::Gradient which, int first_column = 0) const;

 private:
  const KeyTiles& tiles_;
  StridedTensor dk_;
  StridedTensor dv_;
};

}  // namespace attnjit::attention
