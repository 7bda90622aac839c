// A register tile is a matrix that is spread over the registers of a team.
#pragma once

#include <functional>
#include <vector>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

using ir::Combine;

/// A line is one lane's share of a row or of a column.
struct Line {
  /// This is the index of the row or the column within the tile.
  Value index;
  std::vector<Variable> elements;

  /// Combines this lane's elements; `RegisterTile::across_lanes` finishes the job.
  Value reduce(Combine combine) const;
  void update(const std::function<Value(const Value&)>& change) const;
};

/// A RegisterTile is a handle, so its copies name the same registers. Each register holds as many consecutive elements
/// of the layout as fit.
/// A conversion can be cheaper if it may turn a NaN into zero. That is safe where the NaN also goes into a sum.
enum class NaNs : std::uint8_t { kept, may_vanish };

class RegisterTile {
 public:
  /// Makes a tile whose registers are uninitialised.
  RegisterTile(const Team& team, Layout layout, DType dtype = DType::f32);

  const Team& team() const { return team_; }
  const Layout& layout() const { return layout_; }
  DType dtype() const { return dtype_; }
  const std::vector<Variable>& registers() const { return registers_; }

  /// Returns a handle to `count` columns from `first` on. Both are multiples of 16, and every warp must hold all
  /// columns.
  RegisterTile columns(int first, int count) const;

  /// Returns the register that holds the element at this offset from `origin()`.
  const Variable& at(Offset offset) const;

  /// These two give the position in the tile of the first element of the warp's first lane, and of this lane.
  Point warp_origin() const;
  Point origin() const;

  /// Converts a tile whose lanes hold the same elements into this one. If their types differ, one is float32.
  void assign(const RegisterTile& source) const;

  /// Does the same for weights or their gradients, which only a matmul will read. That is cheaper on some targets,
  /// where ties may then round either way, and numbers over 2¹¹² become NaN.
  void assign_factor(const RegisterTile& source, NaNs nans = NaNs::kept) const;

  void assign(const std::vector<Value>& values) const {
    combine(values, [](const Value&, const Value& value) { return value; });
  }

  /// Lists the position in the tile of each of this lane's elements.
  std::vector<Point> positions() const;

  // The remaining methods are only for float32 tiles.
  void fill(const Value& value) const;
  void scale(const Value& factor) const;

  /// Both of these return a value for each register. `values` gives the register's own. `spread` takes one value for
  /// each of `lines(axis)`, and gives every register that of its line.
  std::vector<Value> values() const { return {registers_.begin(), registers_.end()}; }
  std::vector<Value> spread(Axis axis, const std::vector<Value>& per_line) const;

  /// Replaces each register by `change(its value, its entry in others)`.
  void combine(const std::vector<Value>& others, const std::function<Value(const Value&, const Value&)>& change) const;

  /// Lists the rows, or the columns, that this lane has a share of. Tiles from one team's matmuls list them alike.
  std::vector<Line> lines(Axis axis) const;

  /// Combines a value over the lanes that share a line, and gives each of them the result.
  Value across_lanes(Axis axis, const Value& value, Combine combine) const;

  /// Returns a predicate that is true in exactly one of the lanes that share each line.
  Value leads_line(Axis axis) const;

 private:
  /// Returns a mask of the bits of a lane's index that don't change which lines it shares.
  int lane_bits_within(Axis axis) const;

  Team team_;
  Layout layout_;
  DType dtype_;
  std::vector<Variable> registers_;
};

/// Appends a loaded piece to `words`, which hold `filled` bytes so far. A piece of less than a word joins the last one.
inline void append_bytes(std::vector<Value>& words, int filled, const std::vector<Value>& piece) {
  if (filled % 4 == 0) {
    words.insert(words.end(), piece.begin(), piece.end());
  } else {
    words.back() = words.back() | piece[0] << filled % 4 * 8;
  }
}

/// Makes an uninitialised float32 tile for a matmul to write.
inline RegisterTile accumulator(const Team& team, Offset extent, int column_groups = 1) {
  return {team, accumulator_layout(team, extent, column_groups)};
}

/// Makes an uninitialised tile that can be a left operand, and that `assign` can convert `like` into.
RegisterTile operand_like(const RegisterTile& like, DType dtype);

/// Converts a tile to another type. If it has that type already, the result shares its registers.
RegisterTile convert(const RegisterTile& source, DType dtype);

/// Converts a tile as `assign_factor` does.
RegisterTile to_factor(const RegisterTile& source, DType dtype, NaNs nans = NaNs::kept);

}  // namespace attnjit::tile
