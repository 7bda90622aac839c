// A matrix spread over a team's registers.
#pragma once

#include <functional>
#include <vector>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

using ir::Combine;

/// A lane's share of one row or one column.
struct Line {
  /// Which row or column of the tile it is.
  Value index;
  std::vector<Variable> elements;

  /// Combines this lane's elements; `RegisterTile::across_lanes` finishes the job.
  Value reduce(Combine combine) const;
  void update(const std::function<Value(const Value&)>& change) const;
};

/// A handle: copies name the same registers. Each holds as many consecutive elements of the layout as fit.
class RegisterTile {
 public:
  /// Uninitialised.
  RegisterTile(const Team& team, Layout layout, DType dtype = DType::f32);

  const Team& team() const { return team_; }
  const Layout& layout() const { return layout_; }
  DType dtype() const { return dtype_; }
  const std::vector<Variable>& registers() const { return registers_; }

  /// The register that holds this offset from `origin()`.
  const Variable& at(Offset offset) const;

  /// Where the warp's first lane starts, and where this lane does.
  Point warp_origin() const;
  Point origin() const;

  /// Converts a tile whose lanes hold the same elements into this one. If their types differ, one is float32.
  void assign(const RegisterTile& source) const;

  void assign(const std::vector<Value>& values) const {
    combine(values, [](const Value&, const Value& value) { return value; });
  }

  /// Where each element is.
  std::vector<Point> positions() const;

  // The rest is for float32 tiles.
  void fill(const Value& value) const;
  void scale(const Value& factor) const;

  /// A value for each register: its own, or that of its line from one for each of `lines(axis)`.
  std::vector<Value> values() const { return {registers_.begin(), registers_.end()}; }
  std::vector<Value> spread(Axis axis, const std::vector<Value>& per_line) const;

  /// Replaces each register by `change(its value, its entry in others)`.
  void combine(const std::vector<Value>& others, const std::function<Value(const Value&, const Value&)>& change) const;

  /// The rows, or the columns, that this lane has a share of. Tiles from one team's matmuls list them alike.
  std::vector<Line> lines(Axis axis) const;

  /// Combines a value over the lanes that share a line, and gives each the result.
  Value across_lanes(Axis axis, const Value& value, Combine combine) const;

  /// True in one of the lanes that share each line.
  Value leads_line(Axis axis) const;

 private:
  /// The bits of a lane's index that don't change which lines it shares.
  int lane_bits_within(Axis axis) const;

  Team team_;
  Layout layout_;
  DType dtype_;
  std::vector<Variable> registers_;
};

/// An uninitialised float32 tile for a matmul to write.
inline RegisterTile accumulator(const Team& team, Offset extent, int column_groups = 1) {
  return {team, accumulator_layout(team, extent, column_groups)};
}

/// An uninitialised tile for `assign` to convert `like` into, so that it can be a left operand.
RegisterTile operand_like(const RegisterTile& like, DType dtype);

/// The same registers, if the type is the same.
RegisterTile convert(const RegisterTile& source, DType dtype);

}  // namespace attnjit::tile
