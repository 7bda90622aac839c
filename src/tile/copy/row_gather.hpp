// One warp copies a tile whose rows may lie anywhere, with few enough registers that a producer can do it.
#pragma once

#include "tile/copy/global_copy.hpp"

namespace attnjit::tile {

class RowGather {
 public:
  /// Looks up where `rows` rows of an aligned matrix are, from `first_row` on. That may take loads, so it is best done
  /// before any wait for the tile's memory to be free.
  RowGather(ir::Builder& builder, GlobalMatrix from, const Value& first_row, int rows);

  /// Starts the asynchronous copies of some columns. Rows from `needed_rows` on may be left unwritten. If there are
  /// more rows than lanes, it can be called only once.
  void start(const SharedTile& to, const Value& needed_rows, const Value& first_column = 0) const;

 private:
  /// Copies as many rows as the warp has lanes, to the rows of the tile from `top` on.
  void copy_group(const SharedTile& to, const Value& top, const Value& first_column) const;

  ir::Builder& builder_;
  GlobalMatrix from_;
  /// For each group of rows that is still to be copied, this holds the address of the lane's row.
  std::vector<Variable> addresses_;
};

}  // namespace attnjit::tile
