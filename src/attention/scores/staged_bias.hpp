// A bias that streams through shared memory, beside the blocks that it belongs to.
#pragma once

#include "attention/scores/scores.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::attention {

class StagedBias {
 public:
  /// Empty where the bias is not staged. The score function then reads single elements.
  using Buffer = std::optional<tile::SharedTile::Buffer>;

  /// Whether the variant has a bias that TMA can load.
  static bool suits(const Variant& variant);
  /// Declares a stage for each of the tiling's, if the bias suits. Only kernels that have TMA may call it.
  static Buffer declare(tile::SharedLayout& layout, const Variant& variant, const Tiling& tiling);

  StagedBias(const KernelContext& context, const Buffer& buffer);

  /// Returns the size of one stage.
  int bytes() const { return stages_ ? stages_->bytes() : 0; }

  /// Starts the TMA load of one block of the bias into a stage. Only one thread may call it.
  void start_load(const Value& stage, const Head& head, const Position& corner, const ir::SharedAddress& barrier) const;
  std::optional<tile::SharedTile> operator[](const Value& stage) const {
    return stages_ ? std::optional(stages_->stage(stage)) : std::nullopt;
  }

 private:
  KernelContext context_;
  std::optional<tile::SharedTile> stages_;
  tile::TileMap map_;
};

}  // namespace attnjit::attention
