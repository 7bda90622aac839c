// A bias that streams through shared memory, beside the blocks that it belongs to.
#pragma once

#include "attention/scores/scores.hpp"
#include "tile/copy/tensor_copy.hpp"

namespace attnjit::attention {

/// Emits nothing unless the schedule has TMA and the bias suits it. The score function then reads single elements.
class StagedBias {
 public:
  explicit StagedBias(const KernelContext& context);

  static bool suits(const Variant& variant, ScheduleKind kind);
  /// Of one stage.
  static int bytes(const Variant& variant, const Tiling& tiling);
  int bytes() const { return stages_ ? stages_->bytes() : 0; }

  /// For one thread.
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
