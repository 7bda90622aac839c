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

const MatrixInstruction& warp_mma() {
  static const MatrixInstruction m16n8k16{
      .m = 16,
      .n = 8,
      .k = 16,
      .a = {{{4, {0, 2}}, {8, {1, 0}}}, {{0, 0}, {0, 1}, {8, 0}, {8, 1}, {0, 8}, {0, 9}, {8, 8}, {8, 9}}},
      .b = {{{4, {2, 0}}, {8, {0, 1}}}, {{0, 0}, {1, 0}, {8, 0}, {9, 0}}},
      .c = {{{4, {0, 2}}, {8, {1, 0}}}, {{0, 0}, {0, 1}, {8, 0}, {8, 1}}},
  };
  return m16n8k16;
}

const MatrixInstruction& transposed_mfma() {
  static const Fragment along_rows{{{16, {1, 0}}, {4, {0, 4}}}, {{0, 0}, {0, 1}, {0, 2}, {0, 3}}};
  static const Fragment down_columns{{{16, {0, 1}}, {4, {4, 0}}}, {{0, 0}, {1, 0}, {2, 0}, {3, 0}}};
  static const MatrixInstruction m16n16k16{
      .m = 16, .n = 16, .k = 16, .a = along_rows, .b = down_columns, .c = along_rows};
  return m16n16k16;
}

const MatrixInstruction& matrix_instruction(const TargetInfo& target) {
  return target.has(Feature::mfma) ? transposed_mfma() : warp_mma();
}

// The top two bits are 1, 2 or 3 for rows of 128, 64 or 32 bytes.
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
