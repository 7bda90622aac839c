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

/// Describes an 8-bit float. Both formats have four bits of exponent, three of mantissa, and no infinities.
struct Fp8Format {
  explicit constexpr Fp8Format(DType dtype)
      : bias(dtype == DType::e4m3 ? 7 : 8),
        largest(dtype == DType::e4m3 ? 448 : 240),
        nan(dtype == DType::e4m3 ? 0x7f : 0x80) {}

  static constexpr int sign = 0x80;
  static constexpr int mantissa_bits = 3;

  bool has_negative_zero() const { return nan != sign; }

  int bias;
  float largest;
  int nan;
};

float from_fp8(std::uint8_t bits, DType dtype);
/// Rounds to an 8-bit float. A value beyond the format's range becomes its largest, with the same sign.
std::uint8_t to_fp8(float value, DType dtype);

/// Returns element `index` of a word that is packed with 8-bit or 16-bit floats. Element 0 is in the lowest bits.
inline float from_word(std::uint32_t word, int index, DType dtype) {
  return is_fp8(dtype) ? from_fp8(static_cast<std::uint8_t>(word >> 8 * index), dtype)
                       : from_half(static_cast<std::uint16_t>(word >> 16 * index), dtype);
}

}  // namespace attnjit
