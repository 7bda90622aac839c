// How the specialised forward stores its output: by TMA through spare shared memory, or else straight from registers.
#pragma once

#include "attention/forward/common/forward_state.hpp"

namespace attnjit::attention {

/// Declares the shared tile that O is stored through. With fp8, the same memory also holds the bulk of O's sums.
struct OutputStaging {
  /// Takes as much of what `layout` has left on this target as one tile of O can use.
  OutputStaging(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling, const ir::TargetInfo& target);

  /// This is empty if O is stored straight from registers, because TMA can't take it or there is no room.
  std::optional<tile::SharedTile::Buffer> buffer;
  bool carries_output = false;
};

class Epilogue {
 public:
  /// `staging` is given if O is to be stored through that shared tile.
  Epilogue(const KernelContext& context, const ForwardState& state, const std::optional<tile::SharedTile>& staging);

  /// Normalises and stores a tile. The store may still be running when the next tile starts.
  void store(const QueryTile& tile, const std::vector<OnlineSoftmax::Total>& totals) const {
    state_.finish(tile, totals, store_);
  }
  /// Waits for the stores. Call it after the last tile, since a thread block can't end while TMA reads its shared
  /// memory.
  void drain() const;

 private:
  ir::Builder& builder_;
  const ForwardState& state_;
  ForwardState::Store store_;
};

}  // namespace attnjit::attention
