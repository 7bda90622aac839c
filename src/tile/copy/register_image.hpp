// A register image is a tile stored in memory just as the threads' registers hold it, instead of by rows. Every read
// and write of it is coalesced and free of bank conflicts, but only a tile of the same layout can make sense of it.
#pragma once

#include "tile/layout/register_tile.hpp"

namespace attnjit::tile {

inline int register_image_bytes(Offset extent, DType dtype = DType::f32) {
  return extent.row * extent.column * size_of(dtype);
}

void store_registers(const ir::SharedAddress& to, const RegisterTile& from);
void store_registers(const Value& to, const RegisterTile& from);

/// These two read an image, from shared or from global memory, and return a value for each register of `like`.
/// Where the condition is false, those are zeros.
std::vector<Value> load_registers(const RegisterTile& like, const ir::SharedAddress& from);
std::vector<Value> load_registers(const RegisterTile& like, const Value& from, const Value& condition = true);

void add_registers_atomically(const Value& to, const RegisterTile& from);

/// The address of the image of one row of a tile, and whether that row has one.
struct RowPlace {
  Value address;
  Value exists;
};

// With these two, each row of a float32 tile has an image of its own. They take a place for each row that the lane has
// a share of. The images of tiles that lie side by side make that of a wider tile.
void add_rows_atomically(const std::vector<RowPlace>& to, const RegisterTile& from);
/// Adds the images to the tile's rows.
void add_loaded_rows(const RegisterTile& to, const std::vector<RowPlace>& from);

}  // namespace attnjit::tile
