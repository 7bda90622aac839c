// What the kernels of the backward pass share: the workspace, and how it is cut up.
#pragma once

#include <string>

#include "attention/addressing/sequences.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::attention {

/// What a family has decided beyond its tiling, as far as the parts that all families share need to know.
struct BackwardDesign {
  tile::MatrixUnit unit = tile::MatrixUnit::warp;
  /// The type in which the fused kernel adds up dQ.
  DType query_sum_type = DType::f32;
  /// Whether the kernel for dQ works out each query's statistics, so that no other kernel has to.
  bool queries_prepare = false;
};

/// Says into how many groups the fused kernel's warps share out the columns of dQ. It is 0 if they can't.
inline int query_gradient_groups(const Variant& variant, const Tiling& tiling, tile::MatrixUnit unit) {
  return best_column_groups(unit, tiling.warps, {tiling.block_m, variant.key_width});
}

/// The warps that hold one tile of dK or dV.
inline int key_team_warps(const Tiling& tiling) {
  return tiling.uses(Switch::paired_warps) ? tiling.warps / 2 : tiling.warps;
}

/// On the host: all values are the recipe's.
struct BackwardPass {
  BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const BackwardDesign& design);

  KernelContext add_kernel(std::string_view name, int warps) const;

  ir::ProgramBuilder& program;
  Variant variant;
  Tiling tiling;
  BackwardDesign design;
  Sizes sizes;

  /// A block sums dK and dV over the query heads of a group. Where that leaves too few tiles to fill the GPU, the
  /// group is cut into parts.
  Value heads_per_part;
  Value parts;

  // Addresses in the workspace.
  Value statistics;
  Value query_sums;
  Value part_sums;
  Value sink_terms;
  /// The float32 sums for the gradient of each tensor that the score function reads.
  std::map<AnyTensor, Value> tensor_sums;
};

/// In a kernel: the workspace's entries for each block of queries.
class QueryBlocks {
 public:
  QueryBlocks(const KernelContext& context, const BackwardPass& pass);

  /// Numbers the blocks of all heads.
  Value id(const Head& head, const Value& block) const { return numbers_(head, block); }

  int rows() const { return rows_; }

  /// An array of floats for each field of `Statistics`.
  Value statistics(const Value& id) const { return statistics_ + widen(id) * statistics_bytes(rows_); }
  static int statistics_bytes(int rows);

  /// dQ without its scale, in register order.
  Value sums(const Value& id) const { return sums_ + widen(id) * sum_bytes_; }
  static int sum_bytes(const BackwardPass& pass);

 private:
  int rows_;
  int sum_bytes_;
  TileNumbers numbers_;
  Value statistics_;
  Value sums_;
};

/// In a kernel: each part's dK and dV, in register order.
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
