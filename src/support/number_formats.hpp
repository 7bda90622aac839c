// Conversions between float and the 16-bit formats, rounding to nearest even.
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

}  // namespace attnjit
