// What the kernels of the backward pass share: the workspace, and how it is cut up.
#pragma once

#include <string>

#include "attention/backward/common/parts.hpp"
#include "tile/layout/register_tile.hpp"

namespace attnjit::attention {

/// What a family has decided beyond its tiling, as far as the parts that all families share need to know.
struct BackwardDesign {
  tile::MatrixUnit unit = tile::MatrixUnit::warp;
  /// The type in which the fused kernel adds up dQ.
  DType query_sum_type = DType::f32;
  /// True if the kernel for dQ works out each query's statistics, so that no other kernel has to.
  bool queries_prepare = false;
  /// These two mean what the switches `ordered-sums` and `single-tile` do.
  bool orders_sums = false;
  bool single_tile = false;
  /// True if the kernel for dK and dV draws its tiles with a counter, which the first kernel should clear.
  bool draws = false;
  /// How many thread blocks of that kernel share a multiprocessor.
  int resident_blocks = 1;
};

/// Returns the number of groups in which the fused kernel's warps share out the columns of dQ, or 0 if they can't share
/// them.
inline int query_gradient_groups(const Variant& variant, const Tiling& tiling, tile::MatrixUnit unit) {
  return best_column_groups(unit, tiling.warps, {tiling.block_m, variant.key_width});
}

/// Makes the tile in which the fused kernel's warps compute a block of dQ. From tensor memory, it has only some of the
/// columns.
tile::RegisterTile query_gradient_tile(const KernelContext& context, const tile::Team& all, tile::MatrixUnit unit);

/// Returns how many warps hold one tile of dK or dV.
inline int key_team_warps(const Tiling& tiling) {
  return tiling.in_tensor_memory || tiling.uses(Switch::paired_warps) ? tiling.warps / 2 : tiling.warps;
}

/// The float32 sums for the gradient of a tensor that the score function reads. These are values of the recipe.
struct TensorSums {
  /// True if terms are added with atomics, so that the sums have to be cleared first.
  Value takes_atomics = true;
  /// The number of thread blocks that share each tile, in the kernel for the bias.
  Value parts = 1;
  /// The number of arrays of sums, each of the tensor's shape, that the last kernel adds up. With none, the gradient is
  /// written directly.
  Value copies = 1;
  Value address{};
};

/// The host's view of a backward pass. All its values belong to the recipe.
struct BackwardPass {
  BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const BackwardDesign& design);

  KernelContext add_kernel(std::string_view name, int warps) const;
  /// Returns whether dQ is summed in the registers of a kernel for tiles of queries.
  bool is_split() const { return variant.tiles_single_queries() || tiling.has_and_uses(Switch::split); }

  ir::ProgramBuilder& program;
  Variant variant;
  Tiling tiling;
  BackwardDesign design;
  Sizes sizes;

  Parts parts;
  /// True if the design keeps no sums of dQ for sequences that have a single tile of keys, and all are known to.
  Value has_one_tile = false;
  /// True if, besides, no kernel needs the statistics in the workspace.
  Value is_one_kernel = false;
  /// The number of blocks of queries in all heads.
  Value query_blocks;

  // These are the addresses of the workspace's arrays.
  Value statistics;
  Value query_sums;
  Value part_sums;
  /// The first counter is the one that tiles are drawn with. With ordered sums, one for each block of queries follows.
  std::optional<Value> counters;
  Value sink_terms;
  /// These are keyed by the tensor that each is for the gradient of.
  std::map<AnyTensor, TensorSums> tensor_sums;
};

/// Finds the workspace's entries for each block of queries, from within a kernel.
class QueryBlocks {
 public:
  QueryBlocks(const KernelContext& context, const BackwardPass& pass);

  /// Returns a block's number, which is unique over all heads and sequences.
  Value id(const Head& head, const Value& block) const { return numbers_(head, block); }

  int rows() const { return rows_; }

  /// Returns the address of a block's statistics, which are an array of floats for each field of `Statistics`.
  Value statistics(const Value& id) const { return statistics_ + widen(id) * statistics_bytes(rows_); }
  static int statistics_bytes(int rows);

  /// Returns the address of a block's sums for dQ. They lack the scale, and are laid out in the order of the registers
  /// that add to them.
  Value sums(const Value& id) const { return sums_ + widen(id) * sum_bytes_; }
  static int sum_bytes(const BackwardPass& pass);
  /// Returns the address of the counter that orders the additions to a block's sums.
  Value counter(const Value& id) const { return counters_ + widen(id + 1) * 4; }

 private:
  int rows_;
  int sum_bytes_;
  TileNumbers numbers_;
  Value statistics_;
  Value sums_;
  Value counters_;
};

/// Finds each part's dK and dV in the workspace, from within a kernel. They are laid out in the order of the registers
/// that held them.
class PartSums {
 public:
  enum Gradient : std::uint8_t { dv, dk };

  PartSums(const KernelContext& context, const BackwardPass& pass);

  Value address(const Head& kv_head, const Value& tile, const Value& part, Gradient gradient) const;

  Value parts;

 private:
  int tile_bytes_;
  TileNumbers numbers_;
  Value start_;
};

}  // namespace attnjit::attention
