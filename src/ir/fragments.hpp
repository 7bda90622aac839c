// These types describe how matrix units spread an operand over the lanes, and how they find one in shared memory.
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

/// A lane's or a warp's index is read as a list of digits, lowest first. A digit takes `count` values, and each unit of
/// it moves the position by `step`.
struct Digit {
  int count = 1;
  Offset step{};

  bool operator==(const Digit&) const = default;
};

/// A fragment says which elements of a matrix each lane holds. Element `e` of a lane lies at `elements[e]` plus the
/// steps of the digits of the lane's index.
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

/// Applies the swizzle that TMA and wgmma use for rows of 32, 64 or 128 bytes: a chunk's place in its row is XORed with
/// the number of its 128-byte line. A larger `granule` keeps that many bytes together. `Address` is an integer or a
/// value of the IR.
template <class Address>
Address swizzle(const Address& address, int row_bytes, int granule = chunk_bytes) {
  return address ^ ((address >> 3) & (row_bytes - granule));
}

/// The swizzle's pattern repeats after this many bytes, so a swizzled tile starts at a multiple of it.
constexpr int swizzle_alignment = 1024;

/// A descriptor tells a matrix unit where an operand lies in shared memory, and how it is laid out.
struct MatrixDescriptor {
  enum class Format : std::uint8_t { wgmma, tcgen05 };

  static constexpr int address_mask = 0x3ffff;

  int address = 0;
  /// This is the distance in bytes from one slab of columns to the next. Only transposed operands use it.
  int slab_bytes = 0;
  /// This is the distance in bytes from one group of eight rows to the next.
  int group_bytes = 0;
  int row_bytes = 0;

  /// Packs the descriptor as the hardware reads it. The address is in the lowest bits, counted in chunks, so a kernel
  /// can move the descriptor by adding to it.
  std::uint64_t encode(Format format = Format::wgmma) const;
  static MatrixDescriptor decode(std::uint64_t bits, Format format = Format::wgmma);

  /// Returns the address of a chunk of the operand, given its row in memory and how many bytes along that row it is.
  int address_of(int row, int along) const;
};

/// Returns the word that tells tcgen05 the types and the shape of a product into float32.
std::uint32_t instruction_descriptor(DType dtype, Offset extent, bool transpose_a, bool transpose_b);

}  // namespace attnjit::ir
