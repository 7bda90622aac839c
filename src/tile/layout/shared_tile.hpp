// A matrix in shared memory, laid out so that no way of reading it has bank conflicts.
//
// Its columns are cut into slabs of 128 bytes, or of 64 or 32 where 128 doesn't divide a row. A slab is stored row
// after row, swizzled as TMA and wgmma expect. The same layout suits cp.async, ldmatrix and CDNA's reads. On a target
// with 64 banks, the swizzle moves 32 bytes at a time instead of 16. Its pattern repeats after eight rows, so where
// one read takes rows that far apart, the lower half of each square has one more bit of its addresses flipped.
#pragma once

#include <numeric>
#include <string>

#include "tile/layout/layout.hpp"
#include "tile/layout/shared_layout.hpp"

namespace attnjit::tile {

class SharedTile {
 public:
  /// The declaration of a buffer for `stages` tiles. If warpgroups will share out its columns in a matmul,
  /// `column_groups` makes each share start a slab.
  struct Buffer {
    Buffer(SharedLayout& layout, std::string_view name, Offset extent, DType dtype, int stages = 1,
           int column_groups = 1)
        : slot(layout.add(name, stages * bytes(extent, dtype), ir::swizzle_alignment)),
          extent(extent),
          dtype(dtype),
          stages(stages),
          column_groups(column_groups) {}

    SharedSlot slot;
    Offset extent;
    DType dtype;
    int stages;
    int column_groups;
  };

  /// Allocates the buffer, and views its first tile.
  SharedTile(ir::Builder& builder, const Buffer& buffer);

  /// Does the same for a tile that is stored from registers, and whose transpose is then a left operand. If no read can
  /// transpose, it lies transposed in memory.
  static SharedTile for_transposing(ir::Builder& builder, Buffer buffer);

  static int bytes(Offset extent, DType dtype) { return extent.row * extent.column * size_of(dtype); }
  static int slab_columns(int columns, DType dtype) { return std::gcd(columns, 128 / size_of(dtype)); }

  /// Returns the size of one stage in bytes.
  int bytes() const { return bytes(whole_, dtype_); }

  Offset extent() const { return transposed_ ? extent_.transposed() : extent_; }
  DType dtype() const { return dtype_; }
  int stages() const { return stages_; }
  int slab_columns() const { return slab_columns_; }
  /// Returns whether the view's columns are the rows in memory.
  bool is_transposed() const { return transposed_; }

  SharedTile stage(const Value& index) const;
  /// Returns a view of some columns. This view must not be transposed, and `first` must be the first column of a slab.
  SharedTile columns(const Value& first, int count) const;
  /// Returns a view of some rows. This view must not be transposed, and `first` must start the swizzle's pattern.
  SharedTile rows(const Value& first, int count) const;
  SharedTile transposed() const;

  /// Returns the address of an element. Points that differ by a constant share most of the arithmetic.
  ir::SharedAddress address(const Point& at) const;

  /// Returns the address at which TMA or wgmma should start, since those apply the swizzle themselves. The point's row
  /// in memory must be a multiple of eight.
  ir::SharedAddress unswizzled_address(const Point& at) const;
  /// Describes the operand that starts at a point to the target's matrix unit. `along_rows` says whether its k runs
  /// along the rows in memory.
  Value descriptor(const Point& at, bool along_rows = true) const;
  /// Returns the column that is stored where `at` would be if there were no swizzle. Copies that fill shared memory in
  /// order use it to find what to load.
  Value column_stored_at(const Point& at) const;

 private:
  Value offset_of(const Value& row, const Value& column, bool swizzled) const;
  ir::SharedAddress locate(const Point& at, bool swizzled) const;
  int row_bytes() const { return slab_columns() * size_of(dtype_); }
  int slab_bytes() const { return whole_.row * row_bytes(); }

  ir::SharedAddress start_;
  DType dtype_;
  int stages_;
  int slab_columns_;
  int granule_bytes_;
  int flipped_bit_;
  // Whether the XOR for a constant step comes after adding the stage. LLVM would otherwise keep the address of each
  // step in a register of its own, all through a loop.
  bool steps_late_;
  // The extents of a whole stage and of this view. Both count rows and columns as they lie in memory, even if the view
  // is transposed.
  Offset whole_;
  Offset extent_;

  bool transposed_ = false;
};

}  // namespace attnjit::tile
