// These functions move tiles to and from global memory with a team's own loads and stores.
#pragma once

#include <functional>
#include <optional>

#include "ir/fragments.hpp"
#include "tile/layout/held_chunks.hpp"
#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// A global matrix is a set of rows of a tensor. Copies only ask where each row starts, so the rows can be strided,
/// packed or paged.
struct GlobalMatrix {
  /// Returns the address of row `row + further`. The constant part is separate so that a lane's rows can share
  /// arithmetic.
  std::function<Value(const Value& row, int further)> row_address;
  /// Rows outside 0 to `rows` - 1 read as zeros and are not written.
  Value rows;
  DType dtype;
  /// The column stride is in bytes. If it is a constant, each row is contiguous, and starts and ends at a multiple of
  /// `piece_bytes`. If that is a whole chunk of 16, the matrix is called aligned.
  Value column_stride;
  /// The row stride is in bytes, and is from 0 to `max_row_stride` if the matrix is aligned. It is unset if the rows
  /// aren't evenly spaced.
  std::optional<Value> row_stride;
  /// The number of columns is set if tiles can be wider than the matrix. Columns beyond it read as zeros and are not
  /// written.
  std::optional<Value> columns{};

  /// This test is set if only some of the rows exist. A row that doesn't exist reads as zeros and is not written.
  std::function<Value(const Value& row)> exists{};
  /// Whether this block is the only one to read these rows, so that `start_load` needn't leave them in L2.
  bool evict_first = false;
  int piece_bytes = ir::chunk_bytes;
  /// If the column stride is no constant, the rows may still turn out to be contiguous when the kernel runs. They then
  /// start and end at multiples of this many bytes, which is 4 or 8. Otherwise it is 0.
  Value found_piece_bytes = 0;

  /// The row stride is limited because a warp load must reach up to 16 rows with an offset of 32 bits.
  static constexpr std::int64_t max_row_stride = (std::int64_t{1} << 28) - 1;

  bool is_contiguous() const { return column_stride.is_constant(); }
  bool is_aligned() const { return is_contiguous() && piece_bytes == ir::chunk_bytes; }
  /// Returns how many elements one access can move.
  int piece_elements() const { return is_contiguous() ? piece_bytes / size_of(dtype) : 1; }
  /// Returns a view for code that has checked `found_piece_bytes` to be at least this much.
  GlobalMatrix in_pieces_of(int bytes) const;
  int chunk_elements() const { return ir::chunk_bytes / size_of(dtype); }
  Value has_row(const Value& row) const { return within(row, rows) & (exists ? exists(row) : true); }
  Value has_column(const Value& column) const { return columns ? column < *columns : true; }
  GlobalMatrix from_column(const Value& first) const;
};

/// Starts to fill `to` with the rows from `first_row` on. They arrive with the next group of `Queue::copies`. On a
/// target that loads through registers they are there at once, except for those that are left in `held`.
void start_load(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row,
                HeldChunks* held = nullptr);

/// Starts to copy `bytes` contiguous bytes, aligned to 16, to shared memory. They arrive with the next group of
/// `Queue::copies`.
void start_load(const Team& team, const ir::SharedAddress& to, const Value& from, int bytes);

/// Asks for an aligned matrix's `extent` from `first_row` on to be brought into L2.
void prefetch(const Team& team, Offset extent, const GlobalMatrix& from, const Value& first_row);

/// Fills a tile with the rows from `first_row` on.
void load(const RegisterTile& to, const GlobalMatrix& from, const Value& first_row);

void store(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from);

/// Loads consecutive elements of one row, at most a chunk of them, packed into words as a tile's registers hold them.
std::vector<Value> load_run(ir::Builder& builder, const GlobalMatrix& from, const Point& at, int elements);

}  // namespace attnjit::tile
