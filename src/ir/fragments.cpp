#include "ir/fragments.hpp"

#include <bit>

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

// The descriptor's top two bits give the swizzle: 1, 2 or 3 for rows of 128, 64 or 32 bytes.
std::uint64_t MatrixDescriptor::encode() const {
  const auto field = [](int bytes, int shift) { return static_cast<std::uint64_t>(bytes / chunk_bytes) << shift; };
  const std::uint64_t mode = 8 - std::countr_zero(static_cast<unsigned>(row_bytes));
  return field(address, 0) | field(slab_bytes, 16) | field(group_bytes, 32) | mode << 62;
}

MatrixDescriptor MatrixDescriptor::decode(std::uint64_t bits) {
  const auto field = [bits](int shift) { return static_cast<int>(bits >> shift & 0x3fff) * chunk_bytes; };
  return {.address = field(0), .slab_bytes = field(16), .group_bytes = field(32), .row_bytes = 256 >> (bits >> 62)};
}

}  // namespace attnjit::ir
