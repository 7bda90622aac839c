// These functions move tiles between shared memory and registers.
#pragma once

#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// A factor says whether an operand stands on the left of a matrix product or on its right.
enum class Factor : std::uint8_t { left, right };

/// Returns the least depth along k in which operands are loaded: one square, or two squares of fp8.
inline int operand_depth(DType dtype) { return is_fp8(dtype) ? 2 * square : square; }

/// Loads a warp's square from `corner` on, as one left operand of the matrix instruction or as right operands side by
/// side. For fp8 it loads two squares along k, and k must run along the rows in memory if the target has matrix loads.
std::vector<Value> load_square(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor);

/// Loads a warp's square of floats whose k runs along the rows in memory, with matrix loads. This takes fewer reads
/// than `load_square` but permutes k, so both operands of a product must be loaded this way.
std::vector<Value> load_permuted_square(ir::Builder& builder, const SharedTile& from, const Point& corner,
                                        Factor factor);

/// Loads a deep operand. Its k must run along the rows in memory, and is permuted as in `operand_layout`.
std::vector<Value> load_deep_operand(ir::Builder& builder, const SharedTile& from, const Point& corner);

/// Where no read transposes, a right operand whose k runs down the rows in memory would take a read for each element.
/// A weave saves most of those. It takes `squares` squares side by side, and deals their columns out in turn to as many
/// operands, so that one read serves them all. Each lane still gets the same columns of the product, in other
/// registers.
struct Weave {
  /// Finds the widest weave for an operand that has `columns` columns left. One square is no weave.
  Weave(const ir::TargetInfo& target, const SharedTile& right, int columns);

  /// Returns the column that stands at `place` in the first operand. Each further operand has the next column.
  template <class Number>
  Number column_at(const Number& place) const {
    return squares == 1
               ? place
               : place / run * run + place % (run / squares) * squares + place % run / (run / squares) * square;
  }
  /// Loads the operands, one square deep, from `corner` on.
  std::vector<std::vector<Value>> load(ir::Builder& builder, const SharedTile& from, const Point& corner) const;

  int squares = 1;
  /// The number of neighbouring columns that a lane holds of a square of the product.
  int run;
};

/// Returns the registers that hold a tile's square at `corner`, or its two squares of fp8.
std::vector<Variable> square_registers(const RegisterTile& tile, Offset corner);

/// Returns the same elements as the matrix instruction takes them for its left operand.
std::vector<Value> left_square(const RegisterTile& tile, Offset corner);

/// Loads a left operand. Unless it is fp8, its layout is also that of an accumulator.
void load(const RegisterTile& to, const SharedTile& from);

/// Stores the part of `from` that starts at `first_column` and is as wide as `to`.
void store(const SharedTile& to, const RegisterTile& from, int first_column = 0);

/// Stores a tile whose lanes have whole rows into the columns of `to` from `first_column` on.
void store_whole_rows(const SharedTile& to, const Value& first_column, const RegisterTile& from);

/// Reads an array that has a float for each row, or for each column, and returns those for the tile's `lines`.
std::vector<Value> load_line_values(const RegisterTile& tile, Axis axis, const ir::SharedAddress& array);

}  // namespace attnjit::tile
