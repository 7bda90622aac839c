#include "ir/quantised.hpp"

#include "support/number_formats.hpp"

namespace attnjit::ir {
namespace {

// The last bit of this float's mantissa is worth 1, as is that of all floats within 2²² of it. So its low bits can hold
// an integer, which spares the slow instructions that convert one.
constexpr float integer_anchor = 0x1.8p23F;

Value decode_i8(const Value& word, int index) {
  const Value biased = (word >> 8 * index & 0xff) ^ (bit_cast(integer_anchor, Type::i32) | 0x80);
  return bit_cast(biased, Type::f32) - (integer_anchor + 0x80);
}

// NaN becomes 0. It is recognised by its bits, because ptxas takes a comparison such as `abs(x) >= 0` to be always
// true.
Value encode_i8(const Value& number) {
  const Value is_number = (bit_cast(number, Type::i32) & 0x7fffffff) <= 0x7f800000;
  const Value clamped = select(is_number, min(max(number, -128.0F), 127.0F), 0.0F);
  return bit_cast(clamped + integer_anchor, Type::i32) & 0xff;
}

// Two bytes at a time become the bits of f16 numbers with the same mantissas.
Value decode_fp8(const Value& word, int index, DType dtype) {
  const Fp8Format format(dtype);
  constexpr int tops = static_cast<int>(0x80008000);
  const Value pair = index % 2 == 0 ? word << 8 : word;
  if (dtype == DType::e5m2) return unpack(pair & static_cast<int>(0xff00ff00), index / 2, DType::f16);
  const Value magnitudes = pair & 0x7f007f00;
  const Value nans =
      format.has_negative_zero() ? (magnitudes + 0x01000100) & tops : pair & ((magnitudes + 0x7f007f00) ^ -1) & tops;
  const Value halves = (pair & tops) | magnitudes >> 1 | (format.has_negative_zero() ? nans >> 1 : nans - (nans >> 8));
  return unpack(halves, index / 2, DType::f16) * static_cast<float>(1 << (15 - format.bias));
}

Value encode_fp8(const Value& number, DType dtype) {
  const Fp8Format format(dtype);
  const int dropped = 23 - format.mantissa_bits;
  const Value magnitude = min(abs(number), format.largest);
  const Value bits = bit_cast(magnitude, Type::i32);
  const Value normal = ((bits + (bits >> dropped & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) -
                       ((127 - format.bias) << format.mantissa_bits);
  // Adding a float whose last bit is the smallest step leaves the number of steps in its mantissa.
  const Value anchor = static_cast<float>(1 << (dropped + 1 - format.bias));
  const Value subnormal = bit_cast(magnitude + anchor, Type::i32) - bit_cast(anchor, Type::i32);
  const Value code = select(magnitude < 2.0F / static_cast<float>(1 << format.bias), subnormal, normal);
  const Value sign =
      select(Value(format.has_negative_zero()) | (code != 0), bit_cast(number, Type::i32) >> 24 & Fp8Format::sign, 0);
  return select(magnitude <= abs(number), code | sign, format.nan);
}

}  // namespace

Value decode_byte(const Value& word, int index, DType dtype) {
  return dtype == DType::i8 ? decode_i8(word, index) : decode_fp8(word, index, dtype);
}

Value encode_byte(const Value& number, DType dtype) {
  return dtype == DType::i8 ? encode_i8(number) : encode_fp8(number, dtype);
}

}  // namespace attnjit::ir
