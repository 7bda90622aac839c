// Conversions between float and the shorter formats, rounding to nearest even.
#pragma once

#include <bit>
#include <cstdint>

#include "attnjit/dtype.hpp"

namespace attnjit {

float from_f16(std::uint16_t bits);
std::uint16_t to_f16(float value);

inline float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }
std::uint16_t to_bf16(float value);

inline float from_half(std::uint16_t bits, DType dtype) {
  return dtype == DType::f16 ? from_f16(bits) : from_bf16(bits);
}
inline std::uint16_t to_half(float value, DType dtype) { return dtype == DType::f16 ? to_f16(value) : to_bf16(value); }

/// Describes an 8-bit float. Only e5m2 has infinities, and its bits are the upper half of an f16's.
struct Fp8Format {
  explicit constexpr Fp8Format(DType dtype) {
    if (dtype == DType::e4m3fnuz) *this = {3, 8, 240, sign};
    if (dtype == DType::e5m2) *this = {2, 15, 57344, nan};
  }

  static constexpr int sign = 0x80;

  bool has_negative_zero() const { return nan != sign; }

  int mantissa_bits = 3;
  int bias = 7;
  float largest = 448;
  int nan = 0x7f;

 private:
  constexpr Fp8Format(int mantissa_bits, int bias, float largest, int nan)
      : mantissa_bits(mantissa_bits), bias(bias), largest(largest), nan(nan) {}
};

/// Returns the largest finite number that an 8-bit float or i8 can hold.
constexpr float largest_quantised(DType dtype) { return dtype == DType::i8 ? 127 : Fp8Format(dtype).largest; }

float from_fp8(std::uint8_t bits, DType dtype);
/// Rounds to an 8-bit float. A value beyond the format's range becomes its largest, with the same sign.
std::uint8_t to_fp8(float value, DType dtype);

/// Returns element `index` of a word that is packed with 8-bit or 16-bit floats. Element 0 is in the lowest bits.
inline float from_word(std::uint32_t word, int index, DType dtype) {
  return is_fp8(dtype) ? from_fp8(static_cast<std::uint8_t>(word >> 8 * index), dtype)
                       : from_half(static_cast<std::uint16_t>(word >> 16 * index), dtype);
}

}  // namespace attnjit
