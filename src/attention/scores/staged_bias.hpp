// A bias that streams through shared memory, beside the blocks that it belongs to.
#pragma once

#include "attention/scores/scores.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::attention {

class StagedBias {
 public:
  /// The buffer is empty if the bias is not staged. The score function then reads it one element at a time.
  using Buffer = std::optional<tile::SharedTile::Buffer>;

  /// Returns whether the variant has a bias that TMA can load.
  static bool suits(const Variant& variant);
  /// Declares as many stages for the bias as the tiling has, if the bias suits TMA. Only kernels that use TMA may call
  /// it.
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
