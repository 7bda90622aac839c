// Moving tiles between shared memory and registers.
#pragma once

#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

enum class Factor : std::uint8_t { left, right };

/// How far along k the operands of one instruction reach at least: a square, or two of fp8.
inline int operand_depth(DType dtype) { return is_fp8(dtype) ? 2 * square : square; }

/// A warp's square from `corner` on, as a left operand of the matrix instruction, or as right ones side by side. Of fp8
/// it takes two squares along k, which on NVIDIA must run along the rows in memory.
std::vector<Value> load_square(ir::Builder& builder, const SharedTile& from, const Point& corner, Factor factor);

/// The same for floats whose k runs along the rows in memory, on NVIDIA. It takes fewer reads, but k is in another
/// order, so both operands must come this way.
std::vector<Value> load_permuted_square(ir::Builder& builder, const SharedTile& from, const Point& corner,
                                        Factor factor);

/// Two squares along k, which must run along the rows in memory, in the order of `operand_layout`.
std::vector<Value> load_deep_operand(ir::Builder& builder, const SharedTile& from, const Point& corner);

/// The registers of the same square or squares in a tile, as a left operand.
std::vector<Variable> square_registers(const RegisterTile& tile, Offset corner);

/// Loads a left operand. Unless it is fp8, its layout is also that of an accumulator.
void load(const RegisterTile& to, const SharedTile& from);

/// Stores the part of `from` that starts at `first_column` and is as wide as `to`.
void store(const SharedTile& to, const RegisterTile& from, int first_column = 0);

/// From an array of floats with one for each row, or each column, those for the tile's `lines`.
std::vector<Value> load_line_values(const RegisterTile& tile, Axis axis, const ir::SharedAddress& array);

}  // namespace attnjit::tile
