// Tiles in memory in the order of their registers. Every access is coalesced and free of bank conflicts, but
// only a tile of the same layout can make sense of them.
#pragma once

#include "tile/layout/register_tile.hpp"

namespace attnjit::tile {

inline int register_image_bytes(Offset extent, DType dtype = DType::f32) {
  return extent.row * extent.column * size_of(dtype);
}

void store_registers(const ir::SharedAddress& to, const RegisterTile& from);
void store_registers(const Value& to, const RegisterTile& from);

/// A value for each register of `like`.
std::vector<Value> load_registers(const RegisterTile& like, const ir::SharedAddress& from);
std::vector<Value> load_registers(const RegisterTile& like, const Value& from);

void add_registers_atomically(const Value& to, const RegisterTile& from);

}  // namespace attnjit::tile
