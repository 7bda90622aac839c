// These functions move tiles with TMA, which is told that two 8-bit elements are one of 16 bits.
#pragma once

#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// A tile map is a tensor map whose axes are the column, the row, and two that pick a matrix. Its box is some rows of
/// one slab.
struct TileMap {
  Value map;
  Offset box;
  /// This many columns of the matrix make one column of the map: two for fp8, and otherwise one.
  int columns = 1;
};

/// A mapped matrix is one matrix of a tile map. What lies outside it reads as zeros and is not written.
struct MappedMatrix {
  TileMap tensor;
  std::array<Value, 2> plane;
  /// This is the row and the column, within the mapped tensor, of the matrix's first element.
  Point origin{};
  /// Whether this block is the only one to read the matrix, so that `start_load` needn't leave it in L2.
  bool evict_first = false;

  MappedMatrix from_column(const Value& first) const { return {tensor, plane, origin + Point{0, first}, evict_first}; }
  ir::Coordinates coordinates(const Point& at) const {
    return {origin.column / tensor.columns + at.column / tensor.columns, origin.row + at.row, plane[0], plane[1]};
  }
};

/// These two give the box that a map needs for loading a shared tile, and for storing through one.
Offset load_box(const SharedTile& tile);
Offset store_box(const SharedTile& staging);

// A single thread must run `start_load` or `prefetch`. The caller must tell `barrier` to expect the tile's bytes.
void start_load(ir::Builder& builder, const SharedTile& to, const MappedMatrix& from, const Value& first_row,
                const ir::SharedAddress& barrier, bool multicast = false);
void prefetch(ir::Builder& builder, Offset extent, const MappedMatrix& from, const Value& first_row);

/// Starts to store a tile with TMA. Each warp sends its own rows through its part of `staging`, in several rounds if
/// that is narrower than the tile. `first_row` may be negative, by a multiple of 16. The stores are still running when
/// this returns.
void start_store(const MappedMatrix& to, const Value& first_row, const RegisterTile& from, const SharedTile& staging);

/// Waits until the warp's stores have read their shared memory.
void wait_for_stores(ir::Builder& builder);

}  // namespace attnjit::tile
