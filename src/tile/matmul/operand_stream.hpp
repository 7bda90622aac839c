// The shared memory that a team loads one operand of its matmuls through, and converts it in if need be.
#pragma once

#include <optional>

#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

class OperandStream {
 public:
  struct Shape {
    Offset extent;
    /// As it is loaded, and as matmuls take it.
    DType stored;
    DType used;
    int stages = 1;
    /// Whether k runs down the rows that are loaded.
    bool down_rows = false;

    bool is_transposed(const ir::TargetInfo& target) const;
    int loaded_bytes() const { return stages * SharedTile::bytes(extent, stored); }
    int converted_bytes(const ir::TargetInfo& target) const {
      return stored != used || is_transposed(target) ? SharedTile::bytes(extent, used) : 0;
    }
  };

  /// It converts into the memory of `other` if `can_share` says so. Only one of the two can then be ready at a time.
  OperandStream(ir::Builder& builder, const std::string& name, const Shape& shape,
                const OperandStream* other = nullptr);
  static bool can_share(const Shape& a, const Shape& b) {
    return a.stored != a.used && b.stored != b.used && a.extent == b.extent;
  }

  /// Where to load.
  const SharedTile& buffers() const { return loaded_; }
  /// For a whole block, which must have synchronised since the stage arrived and since the last one was used.
  SharedTile ready(const Team& team, const Value& stage) const;

 private:
  Shape shape_;
  SharedTile loaded_;
  std::optional<SharedTile> converted_;
};

}  // namespace attnjit::tile
