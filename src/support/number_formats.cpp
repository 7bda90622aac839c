#include "support/number_formats.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "support/text.hpp"

namespace attnjit {
namespace {

constexpr std::uint16_t half_nan = 0x7fff;
constexpr std::uint16_t f16_infinity = 0x7c00;
constexpr int f16_dropped_bits = 13;
constexpr std::uint32_t f16_bias_difference = std::uint32_t{127 - 15} << 23;

constexpr auto dtype_spellings = std::to_array<Spelling<DType>>({
    {DType::f16, "f16", "fp16 float16 half"},
    {DType::bf16, "bf16", "bfloat16"},
    {DType::f32, "f32", "fp32 float32 float"},
    {DType::e4m3, "e4m3", "fp8 f8 e4m3fn fp8_e4m3 f8_e4m3 float8_e4m3fn"},
    {DType::e4m3fnuz, "e4m3fnuz", "fp8_e4m3fnuz f8_e4m3fnuz float8_e4m3fnuz"},
    {DType::i32, "i32", "int32"},
    {DType::i64, "i64", "int64"},
    {DType::boolean, "bool", "boolean"},
    {DType::e5m2, "e5m2", "fp8_e5m2 f8_e5m2 float8_e5m2"},
    {DType::i8, "i8", "int8"},
});

std::uint16_t shift_to_nearest_even(std::uint32_t bits, int shift) {
  const std::uint32_t odd = (bits >> shift) & 1;
  return static_cast<std::uint16_t>((bits + (1U << (shift - 1)) - 1 + odd) >> shift);
}

}  // namespace

float from_f16(std::uint16_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  auto value = std::bit_cast<float>((magnitude << f16_dropped_bits) + f16_bias_difference);
  if (magnitude < 0x400) value = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= f16_infinity) value = magnitude == f16_infinity ? INFINITY : NAN;
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) | (bits & 0x8000U) << 16);
}

std::uint16_t to_f16(float value) {
  if (std::isnan(value)) return half_nan;
  const std::uint16_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (magnitude >= 65520.0F) return sign | f16_infinity;
  if (magnitude < 0x1p-14F) return sign | static_cast<std::uint16_t>(std::nearbyint(magnitude * 0x1p24F));
  return sign | shift_to_nearest_even(std::bit_cast<std::uint32_t>(magnitude) - f16_bias_difference, f16_dropped_bits);
}

std::uint16_t to_bf16(float value) {
  return std::isnan(value) ? half_nan : shift_to_nearest_even(std::bit_cast<std::uint32_t>(value), 16);
}

float from_fp8(std::uint8_t bits, DType dtype) {
  if (dtype == DType::e5m2) return from_f16(bits << 8);
  const Fp8Format format(dtype);
  if (const int code = bits; code == format.nan || code == (format.nan | Fp8Format::sign)) return NAN;
  // Placed in an f16, these bits have the right mantissa whether they are subnormal or not, so only the exponent's bias
  // needs correcting.
  return from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7) * static_cast<float>(1 << (15 - format.bias));
}

std::uint8_t to_fp8(float value, DType dtype) {
  const Fp8Format format(dtype);
  if (std::isnan(value)) return format.nan;
  const float magnitude = std::min(std::abs(value), format.largest);
  const int exponent = std::max(std::ilogb(magnitude), 1 - format.bias);
  const int steps = static_cast<int>(std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent)));
  const int bits = ((exponent + format.bias - 1) << format.mantissa_bits) + steps;
  return std::signbit(value) && (bits != 0 || format.has_negative_zero()) ? bits | Fp8Format::sign : bits;
}

DType parse_dtype(std::string_view text) { return parse_spelling("dtype", text, dtype_spellings); }
std::string_view name(DType dtype) { return spell("dtype", dtype, dtype_spellings); }

std::int64_t read_integer(const void* element, DType dtype) {
  std::int64_t bits = 0;
  std::memcpy(&bits, element, size_of(dtype));
  if (dtype == DType::boolean) return bits != 0 ? 1 : 0;
  if (dtype == DType::i8) return (bits ^ 0x80) - 0x80;
  return dtype == DType::i32 ? static_cast<std::int32_t>(bits) : bits;
}

float read_element(const void* element, DType dtype) {
  if (!is_floating(dtype)) return static_cast<float>(read_integer(element, dtype));
  std::uint32_t bits = 0;
  std::memcpy(&bits, element, std::min<std::size_t>(size_of(dtype), sizeof bits));
  return dtype == DType::f32 ? std::bit_cast<float>(bits) : from_word(bits, 0, dtype);
}

void write_element(void* element, DType dtype, float value) {
  std::int64_t bits = value != 0 ? 1 : 0;
  if (dtype == DType::i32 || dtype == DType::i64) bits = std::llrint(value);
  if (dtype == DType::i8) bits = std::isnan(value) ? 0 : std::llrint(std::clamp(value, -128.0F, 127.0F));
  if (dtype == DType::f32) bits = std::bit_cast<std::uint32_t>(value);
  if (size_of(dtype) == 2) bits = to_half(value, dtype);
  if (is_fp8(dtype)) bits = to_fp8(value, dtype);
  std::memcpy(element, &bits, size_of(dtype));
}

}  // namespace attnjit
