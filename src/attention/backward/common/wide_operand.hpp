// A left operand that is so wide that its first columns may have to stay in registers.
#pragma once

#include <optional>

#include "attention/addressing/tensors.hpp"
#include "tile/matmul/matmul.hpp"

namespace attnjit::attention {

/// Returns how many columns of a tile's own rows paired warpgroups hold in registers. At the widest head dim, that
/// leaves the shared memory for blocks of 32 rows instead of 16, whose matmuls read half as much of the tile.
inline int held_columns(const Variant& variant, int block_rows) {
  return variant.key_width == 512 && block_rows > tile::square && variant.has_lean_scores() ? 192 : 0;
}

struct WideOperand {
  WideOperand(tile::LeftOperand rest, std::optional<tile::RegisterTile> held = {})
      : rest(std::move(rest)), held(std::move(held)) {}

  /// Starts result = this · rightᵀ, over the first `depth` columns of both.
  void start_product(const tile::RegisterTile& result, const tile::SharedTile& right, int depth,
                     int exponentials = 0) const {
    if (!held)
      return matmul_during(exponentials, result, first_columns(rest, depth), right.columns(0, depth).transposed());
    const int first = held->layout().extent.column;
    matmul(result, *held, right.columns(0, first).transposed());
    matmul_add(result, first_columns(rest, depth - first), right.columns(first, depth - first).transposed());
  }

  tile::LeftOperand rest;
  std::optional<tile::RegisterTile> held;
};

/// Loads the first columns of one of two tensors into registers, or gives nothing if `extent` has no columns.
inline std::optional<tile::RegisterTile> hold_either(const tile::Team& team, tile::Offset extent, const Value& index,
                                                     const KernelContext& context, std::array<TensorId, 2> tensors,
                                                     const Head& head, const Value& first_row) {
  if (extent.column == 0) return std::nullopt;
  const DType dtype = context.variant.dtype;
  tile::RegisterTile held(team, operand_layout(team, extent, dtype), dtype);
  const auto load_from = [&](TensorId tensor) { load(held, StridedTensor(context, tensor)[head], first_row); };
  team.builder->when(index == 0, [&] { load_from(tensors[0]); }, [&] { load_from(tensors[1]); });
  return held;
}

}  // namespace attnjit::attention
