#include "tile/copy/tensor_copy.hpp"

#include <algorithm>

#include "tile/copy/shared_copy.hpp"

namespace attnjit::tile {
namespace {

constexpr int max_box_rows = 256;

template <class Visit>
void for_boxes(Offset extent, const MappedMatrix& matrix, const Value& first_row, Visit visit) {
  for (int row = 0; row < extent.row; row += matrix.tensor.box.row) {
    for (int column = 0; column < extent.column; column += matrix.tensor.box.column) {
      visit(Point{row, column}, matrix.coordinates({first_row + row, column}));
    }
  }
}

}  // namespace

Offset load_box(const SharedTile& tile) {
  int rows = std::min(tile.extent().row, max_box_rows);
  while (tile.extent().row % rows != 0) rows -= ir::matrix_size;
  return {rows, tile.slab_columns()};
}

Offset store_box(const SharedTile& staging) { return {square, staging.slab_columns()}; }

void start_load(ir::Builder& builder, const SharedTile& to, const MappedMatrix& from, const Value& first_row,
                const ir::SharedAddress& barrier, bool multicast) {
  for_boxes(to.extent(), from, first_row, [&](const Point& corner, const ir::Coordinates& at) {
    builder.tensor_load(to.unswizzled_address(corner), from.tensor.map, at, barrier,
                        {.evict_first = from.evict_first, .multicast = multicast});
  });
}

void prefetch(ir::Builder& builder, Offset extent, const MappedMatrix& from, const Value& first_row) {
  for_boxes(extent, from, first_row,
            [&](const Point&, const ir::Coordinates& at) { builder.tensor_prefetch(from.tensor.map, at); });
}

void start_store(const MappedMatrix& to, const Value& first_row, const RegisterTile& from, const SharedTile& staging) {
  ir::Builder& builder = *from.team().builder;
  const Point origin = from.warp_origin();
  const int columns = from.layout().offsets(Axis::column, square).back() + square;
  for (int first = 0; first < columns; first += staging.extent().column) {
    wait_for_stores(builder);
    store(staging, from, first);
    builder.proxy_fence();
    builder.sync_warp();
    for (const int down : from.layout().offsets(Axis::row, square)) {
      const Value row = first_row + origin.row + down;
      builder.in_lanes(builder.elect() & (row >= 0), [&] {
        for (int across = 0; across < std::min(staging.extent().column, columns - first);
             across += staging.slab_columns()) {
          builder.tensor_store(staging.unswizzled_address(origin + Offset{down, across}), to.tensor.map,
                               to.coordinates({row, origin.column + first + across}));
        }
      });
    }
    builder.commit(ir::Queue::tensor_stores);
  }
}

void wait_for_stores(ir::Builder& builder) {
  builder.wait(ir::Queue::tensor_stores, 0);
  builder.sync_warp();
}

}  // namespace attnjit::tile
