// How the matrix units spread their operands over a warp, and how they find them in shared memory.
#pragma once

#include <cstdint>
#include <vector>

#include "attnjit/dtype.hpp"

namespace attnjit::ir {

struct Offset {
  int row = 0;
  int column = 0;

  Offset operator+(Offset other) const { return {row + other.row, column + other.column}; }
  Offset operator*(int times) const { return {row * times, column * times}; }
  Offset transposed() const { return {column, row}; }
  auto operator<=>(const Offset&) const = default;
};

/// One digit of a lane's or a warp's index, lowest first: it takes `count` values, and each adds `step`.
struct Digit {
  int count = 1;
  Offset step{};

  bool operator==(const Digit&) const = default;
};

/// Element `e` of a lane is at the sum of its digits' steps plus `elements[e]`.
struct Fragment {
  std::vector<Digit> lanes;
  std::vector<Offset> elements;

  Offset position(int lane, int element) const;
  Fragment transposed() const;
  /// Counts the 32-bit registers that a lane needs for its elements.
  std::size_t registers(DType dtype) const { return elements.size() * size_of(dtype) / 4; }
};

/// ldmatrix and stmatrix move 8×8 matrices of 16-bit elements, whose rows are the 16-byte chunks of the swizzle.
constexpr int matrix_size = 8;
constexpr int chunk_bytes = 16;

/// The swizzle of TMA and wgmma for rows of 32, 64 or 128 bytes: a chunk's place in its row is XORed with the number
/// of its 128-byte line. A larger `granule` keeps that many bytes together. `Address` is an integer or a value of the
/// IR.
template <class Address>
Address swizzle(const Address& address, int row_bytes, int granule = chunk_bytes) {
  return address ^ ((address >> 3) & (row_bytes - granule));
}

/// The pattern repeats after this many bytes, so a swizzled tile starts at a multiple of it.
constexpr int swizzle_alignment = 1024;

/// What wgmma is told about an operand in shared memory.
struct MatrixDescriptor {
  static constexpr int address_mask = 0x3ffff;

  int address = 0;
  /// From one slab of columns to the next, in bytes. Only transposed operands use it.
  int slab_bytes = 0;
  /// From one group of eight rows to the next.
  int group_bytes = 0;
  int row_bytes = 0;

  /// The address is in the lowest bits, in chunks.
  std::uint64_t encode() const;
  static MatrixDescriptor decode(std::uint64_t bits);
};

}  // namespace attnjit::ir
