// A float for each row, or for each column, of a register tile.
#pragma once

#include <map>

#include "tile/layout/register_tile.hpp"

namespace attnjit::tile {

/// Where a lane can read any other's registers, a warp shares its lines out among its lanes. Each number is then
/// computed once and takes little room, and is fetched by a shuffle at each use. Copies name the same registers.
class LineValues {
 public:
  using Function = std::function<Value(const Value&)>;

  LineValues(RegisterTile like, Axis axis);

  /// Sets the numbers to `of_line(index within the tile)`. It may also be asked for lines just beyond the tile.
  void set(const Function& of_line) const;
  /// Returns `change(its line's number)` for each register of the tile. The whole warp must call this together.
  std::vector<Value> spread(const Function& change = std::identity{}) const;

 private:
  RegisterTile like_;
  Axis axis_;
  /// Each register serves this many consecutive lines, which is either 1 or the number of lanes.
  int lines_per_register_;
  /// The registers, by the offset of the first line that each serves.
  std::map<int, Variable> registers_;
};

}  // namespace attnjit::tile
