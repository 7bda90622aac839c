#include "ir/fragments.hpp"

#include <bit>

#include "support/error.hpp"

namespace attnjit::ir {

Offset Fragment::position(int lane, int element) const {
  Offset result = elements[element];
  for (const Digit& digit : lanes) {
    result = result + digit.step * (lane % digit.count);
    lane /= digit.count;
  }
  return result;
}

Fragment Fragment::transposed() const {
  Fragment result = *this;
  for (Digit& digit : result.lanes) digit.step = digit.step.transposed();
  for (Offset& element : result.elements) element = element.transposed();
  return result;
}

// The descriptor's top two bits give the swizzle: 1, 2 or 3 for rows of 128, 64 or 32 bytes. For tcgen05, the bit below
// those is also a part of that field, and stays 0. Bit 46 then tells its descriptors from wgmma's.
std::uint64_t MatrixDescriptor::encode(Format format) const {
  const auto field = [](int bytes, int shift) { return static_cast<std::uint64_t>(bytes / chunk_bytes) << shift; };
  const std::uint64_t mode = 8 - std::countr_zero(static_cast<unsigned>(row_bytes));
  const std::uint64_t version = format == Format::tcgen05 ? 1 : 0;
  return field(address, 0) | field(slab_bytes, 16) | field(group_bytes, 32) | version << 46 | mode << 62;
}

MatrixDescriptor MatrixDescriptor::decode(std::uint64_t bits, Format format) {
  const auto field = [bits](int shift) { return static_cast<int>(bits >> shift & 0x3fff) * chunk_bytes; };
  const MatrixDescriptor found{field(0), field(16), field(32), 256 >> (bits >> 62)};
  ensure(found.encode(format) == bits, "{:#x} is no descriptor for this matrix unit", bits);
  return found;
}

int MatrixDescriptor::address_of(int row, int along) const {
  return swizzle(address + row / matrix_size * group_bytes + row % matrix_size * row_bytes +
                     along / row_bytes * slab_bytes + along % row_bytes,
                 row_bytes);
}

std::uint32_t instruction_descriptor(DType dtype, Offset extent, bool transpose_a, bool transpose_b) {
  constexpr std::uint32_t float32_result = 1;
  const std::uint32_t type = dtype == DType::bf16 ? 1 : 0;
  return float32_result << 4 | type << 7 | type << 10 | (transpose_a ? 1U : 0U) << 15 | (transpose_b ? 1U : 0U) << 16 |
         extent.column / 8 << 17 | extent.row / 16 << 24;
}

}  // namespace attnjit::ir
