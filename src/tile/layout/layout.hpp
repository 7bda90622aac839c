// A layout says which element of a tile each register of each lane holds.
//
// An element's position is a base, which depends on the lane and the warp, plus a constant for the register. The base
// is a sum over the digits of the two indices. For a 64×16 accumulator on four NVIDIA warps:
//
//     lanes     {4, (0, 2)}, {8, (1, 0)}      lane % 4 steps two columns, lane / 4 steps a row
//     warps     {4, (16, 0)}                  each warp is 16 rows further down
//     elements  (0,0) (0,1) (8,0) (8,1)  (0,8) (0,9) (8,8) (8,9)
//
// So a row is spread over the registers that share a row offset and over the lanes that differ in the first digit,
// which is all that a reduction needs to know. Nothing here has to be a power of two, except the digits of a lane.
#pragma once

#include <vector>

#include "ir/builder.hpp"
#include "ir/matrix_instructions.hpp"

namespace attnjit::tile {

using ir::Digit;
using ir::Offset;
using ir::Value;
using ir::Variable;

/// Matmuls on single warps, and the copies for them, go in squares with this many rows and columns.
constexpr int square = 16;

enum class Axis : std::uint8_t { row, column };

inline Axis other(Axis axis) { return axis == Axis::row ? Axis::column : Axis::row; }

/// Picks the row or the column of an Offset or a Point.
template <class Position>
auto along(Axis axis, const Position& position) {
  return axis == Axis::row ? position.row : position.column;
}

/// A point is a position that is only known when the kernel runs.
struct Point {
  Value row = 0;
  Value column = 0;

  Point operator+(const Point& other) const { return {row + other.row, column + other.column}; }
  Point operator+(Offset offset) const { return {row + offset.row, column + offset.column}; }
  Point transposed() const { return {column, row}; }
};

/// Splits `index` into `digits`, and returns the sum of each digit's value times its step.
Point position_of(const Value& index, const std::vector<Digit>& digits);

/// Selects the target's instruction for one warp and one square of 16-bit floats. Register tiles of every type are laid
/// out in its fragments. Other instructions can take them, since k may go in any order that both operands share.
inline const ir::MatrixInstruction& square_instruction(const ir::TargetInfo& target) {
  return matrix_instruction(target, DType::f16, 1, square);
}

/// Lists the elements that a lane holds of one square of a register tile.
std::vector<Offset> square_elements(const ir::TargetInfo& target);

/// Whether each warp multiplies on its own (mma.sync, MFMA, WMMA), four do so together and asynchronously (wgmma), or
/// another warp does it for them and leaves the result in tensor memory (tcgen05).
enum class MatrixUnit : std::uint8_t { warp, warpgroup, tensor_memory };

/// Returns the fewest rows of a product that a warp can hold.
inline int rows_per_warp(MatrixUnit unit) { return unit == MatrixUnit::tensor_memory ? 2 * square : square; }

/// A team is a set of consecutive warps that hold tiles and move them together.
struct Team {
  ir::Builder* builder = nullptr;
  /// This is the warp's index within the team, counted from 0.
  Value warp;
  int warps = 0;
  MatrixUnit unit = MatrixUnit::warp;

  /// Selects the deepest matrix instruction that the team's unit has for operands of this type.
  const ir::MatrixInstruction& instruction(DType dtype) const;
  const ir::MatrixInstruction& fragments() const { return square_instruction(builder->target()); }
  int threads() const { return warps * builder->target().lanes; }
  Value thread() const { return warp * builder->target().lanes + builder->lane(); }
};

struct Layout {
  Offset extent;
  std::vector<Digit> lanes;
  std::vector<Digit> warps;
  std::vector<Offset> elements;

  /// Finds the index in `elements` of this offset from a lane's base.
  int index_of(Offset offset) const;

  /// Lists the elements' distinct offsets along an axis, rounded down to multiples of `granule`, in ascending order.
  std::vector<int> offsets(Axis axis, int granule = 1) const;

  /// Counts the consecutive columns of a row that a lane holds in consecutive elements.
  int run() const;

  /// Returns whether each lane has one whole row, as it does of a tile from tensor memory.
  bool has_whole_rows() const { return lanes.front().count == 1; }

  bool operator==(const Layout&) const = default;
};

/// Returns the layout in which a matmul leaves its result. The warps form `column_groups` groups, which share out the
/// columns, and the warps of a group share out the rows.
Layout accumulator_layout(const Team& team, Offset extent, int column_groups = 1);

/// Sorts the elements of each square by row, so that four elements of a row can share a register.
Layout by_rows(Layout layout);

/// Returns the layout for a left operand whose right one is stored with k along its rows. A matrix instruction takes k
/// in any order that both operands share, so the layout is deep where the target has a `deep_operand_depth`.
Layout operand_layout(const Team& team, Offset extent, DType dtype);

/// On AMD's GPUs, each lane reads its fragments for itself. A deep operand has k along its rows, and reaches over so
/// many squares that each lane gets a whole chunk. This returns its depth, or 0 if the target has no use for such
/// operands.
int deep_operand_depth(const ir::TargetInfo& target, DType dtype);
std::vector<Digit> deep_operand_lanes(const ir::TargetInfo& target, DType dtype);

/// Whether a lane would need a read for each element of a 16-bit operand whose k runs down the rows in memory.
inline bool gathers_columns(const ir::TargetInfo& target, DType dtype) {
  return size_of(dtype) == 2 && !target.has(ir::Feature::matrix_loads) && !target.has(ir::Feature::transposing_reads);
}

/// Finds the number of column groups with which `warps` read the least shared memory for a matmul of this extent. It
/// returns 0 if they can't share the extent out.
int best_column_groups(MatrixUnit unit, int warps, Offset extent);

}  // namespace attnjit::tile
