// Moving tiles to and from global memory with a team's own loads and stores.
#pragma once

#include <functional>
#include <optional>

#include "tile/layout/register_tile.hpp"
#include "tile/layout/shared_tile.hpp"

namespace attnjit::tile {

/// Rows of a tensor. Copies only ask where each row starts, so the rows can be strided, packed or paged.
struct GlobalMatrix {
  /// The address of row `row + further`. The two come apart so that a lane's rows can share arithmetic.
  std::function<Value(const Value& row, int further)> row_address;
  /// Rows outside 0 to `rows` - 1 read as zeros and are not written.
  Value rows;
  DType dtype;
  /// In bytes. A constant promises that rows are contiguous, and start and end at multiples of 16 bytes.
  Value column_stride;
  /// In bytes. If the matrix is aligned, it is from 0 to `max_row_stride`. Rows that aren't evenly spaced have none.
  std::optional<Value> row_stride;
  /// Set if tiles can be wider than the matrix. What is beyond it reads as zeros and is not written.
  std::optional<Value> columns{};

  /// Set if only some of the rows exist. The others are like those outside.
  std::function<Value(const Value& row)> exists{};
  /// No other block wants these rows, so `start_load` needn't leave them in L2.
  bool evict_first = false;

  /// AMD's loads to LDS reach up to 16 rows with an offset of 32 bits.
  static constexpr std::int64_t max_row_stride = (std::int64_t{1} << 28) - 1;

  bool is_aligned() const { return column_stride.is_constant(); }
  int chunk_elements() const { return ir::chunk_bytes / size_of(dtype); }
  Value has_row(const Value& row) const { return within(row, rows) & (exists ? exists(row) : true); }
  Value has_column(const Value& column) const { return columns ? column < *columns : true; }
  GlobalMatrix from_column(const Value& first) const;
};

/// Starts to fill `to` with the rows from `first_row` on. They arrive with the next group of `Queue::copies`.
void start_load(const Team& team, const SharedTile& to, const GlobalMatrix& from, const Value& first_row);

/// The same for plain bytes, aligned to 16.
void start_load(const Team& team, const ir::SharedAddress& to, const Value& from, int bytes);

/// Asks for an aligned matrix's `extent` from `first_row` on to be brought into L2.
void prefetch(const Team& team, Offset extent, const GlobalMatrix& from, const Value& first_row);

/// Fills a tile with the rows from `first_row` on.
void load(const RegisterTile& to, const GlobalMatrix& from, const Value& first_row);

void store(const GlobalMatrix& to, const Value& first_row, const RegisterTile& from);

/// The dot products of two matrices' rows, within `extent` from `first_row` on. `use` gets each in one lane, with the
/// row's place in the extent.
void row_dot_products(const Team& team, const std::array<GlobalMatrix, 2>& matrices, const Value& first_row,
                      Offset extent, const std::function<void(const Value& row, const Value& product)>& use);

/// The same for each of the rows of `like`, in the four lanes that share it. For NVIDIA's accumulators.
std::vector<Value> row_dot_products(const RegisterTile& like, const std::array<GlobalMatrix, 2>& matrices,
                                    const Value& first_row, int columns);

}  // namespace attnjit::tile
