// The shared memory that a team loads one operand of its matmuls through, and converts it in if need be.
#pragma once

#include <optional>

#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

class OperandStream {
 public:
  struct Shape {
    /// The names of the buffers that the operand is loaded into and converted into.
    std::array<std::string_view, 2> names;
    Offset extent;
    /// The type that is loaded, and the type that matmuls take.
    DType stored;
    DType used;
    int stages = 1;
    /// Whether k runs down the rows that are loaded.
    bool down_rows = false;
  };

  /// The declaration of a stream's memory. Two streams that are widened into tiles of one shape can share that tile, if
  /// the later is given the `earlier`. Only one of the two can then be ready at a time.
  struct Buffers {
    Buffers(SharedLayout& layout, const Shape& shape, const ir::TargetInfo& target, const Buffers* earlier = nullptr);

    Shape shape;
    bool transposes;
    bool borrows;
    SharedTile::Buffer loaded;
    std::optional<SharedTile::Buffer> converted;
  };

  /// `earlier` is the stream of the buffers that these were declared with, if any.
  OperandStream(ir::Builder& builder, const Buffers& buffers, const OperandStream* earlier = nullptr);

  /// Returns the stages to load into.
  const SharedTile& buffers() const { return loaded_; }
  /// Returns a stage as matmuls take it. The whole block must call this, and must have synchronised since the stage
  /// arrived and since the last one was used.
  SharedTile ready(const Team& team, const Value& stage) const;

 private:
  bool transposes_;
  SharedTile loaded_;
  std::optional<SharedTile> converted_;
};

}  // namespace attnjit::tile
