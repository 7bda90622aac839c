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
  /// True if the kernel for dQ works out each query's statistics, so that no other kernel has to.
  bool queries_prepare = false;
};

/// Returns the number of groups in which the fused kernel's warps share out the columns of dQ, or 0 if they can't share
/// them.
inline int query_gradient_groups(const Variant& variant, const Tiling& tiling, tile::MatrixUnit unit) {
  return best_column_groups(unit, tiling.warps, {tiling.block_m, variant.key_width});
}

/// Returns how many warps hold one tile of dK or dV.
inline int key_team_warps(const Tiling& tiling) {
  return tiling.uses(Switch::paired_warps) ? tiling.warps / 2 : tiling.warps;
}

/// The host's view of a backward pass. All its values belong to the recipe.
struct BackwardPass {
  BackwardPass(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const BackwardDesign& design);

  KernelContext add_kernel(std::string_view name, int warps) const;

  ir::ProgramBuilder& program;
  Variant variant;
  Tiling tiling;
  BackwardDesign design;
  Sizes sizes;

  /// A thread block sums dK and dV over the query heads of a group. Where that leaves too few tiles to fill the GPU,
  /// the group is cut into parts, each with a thread block of its own.
  Value heads_per_part;
  Value parts;

  // These are the addresses of the workspace's arrays.
  Value statistics;
  Value query_sums;
  Value part_sums;
  Value sink_terms;
  /// The addresses of the float32 sums for the gradients of the bias and of a function's tensors, by the tensor that
  /// each is the gradient of.
  std::map<AnyTensor, Value> tensor_sums;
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

 private:
  int rows_;
  int sum_bytes_;
  TileNumbers numbers_;
  Value statistics_;
  Value sums_;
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
