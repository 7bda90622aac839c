// The dot product of each row of one global matrix with the same row of another.
#pragma once

#include <array>

#include "tile/copy/global_copy.hpp"

namespace attnjit::tile {

/// One lane's row, in a round of `for_row_products`.
struct RowProduct {
  /// The row's place in the extent. Each row is owned by one lane, and other lanes may get any number here.
  Value row;
  Value is_own;
  /// Loads the rows of the whole team, and returns the product of this lane's. Other loads are best started before it.
  std::function<Value()> compute;
};

/// Shares out the rows of `extent`, from `first_row` on, among a team's lanes. All lanes call `use` in each round.
void for_row_products(const Team& team, const std::array<GlobalMatrix, 2>& matrices, const Value& first_row,
                      Offset extent, const std::function<void(const RowProduct&)>& use);

/// Computes the products for the rows of the tile `like`, and gives each to the lanes that share its row. Four
/// neighbouring lanes must share each row, as they do in NVIDIA's accumulators.
std::vector<Value> row_products(const RegisterTile& like, const std::array<GlobalMatrix, 2>& matrices,
                                const Value& first_row, int columns);

}  // namespace attnjit::tile
