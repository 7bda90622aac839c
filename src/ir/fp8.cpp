#include "ir/fp8.hpp"

#include "support/number_formats.hpp"

namespace attnjit::ir {

// Two bytes at a time become the bits of f16 numbers with the same mantissas.
Value decode_fp8(const Value& word, int index, DType dtype) {
  const Fp8Format format(dtype);
  constexpr int tops = static_cast<int>(0x80008000);
  const Value pair = index % 2 == 0 ? word << 8 : word;
  const Value magnitudes = pair & 0x7f007f00;
  const Value nans =
      format.has_negative_zero() ? (magnitudes + 0x01000100) & tops : pair & ((magnitudes + 0x7f007f00) ^ -1) & tops;
  const Value halves = (pair & tops) | magnitudes >> 1 | (format.has_negative_zero() ? nans >> 1 : nans - (nans >> 8));
  return unpack(halves, index / 2, DType::f16) * static_cast<float>(1 << (15 - format.bias));
}

Value encode_fp8(const Value& number, DType dtype) {
  const Fp8Format format(dtype);
  constexpr int dropped = 23 - Fp8Format::mantissa_bits;
  const Value magnitude = min(abs(number), format.largest);
  const Value bits = bit_cast(magnitude, Type::i32);
  const Value normal = ((bits + (bits >> dropped & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) -
                       ((127 - format.bias) << Fp8Format::mantissa_bits);
  // Adding a float whose last bit is the smallest step leaves the number of steps in its mantissa.
  const Value anchor = static_cast<float>(1 << (dropped + 1 - format.bias));
  const Value subnormal = bit_cast(magnitude + anchor, Type::i32) - bit_cast(anchor, Type::i32);
  const Value code = select(magnitude < 2.0F / static_cast<float>(1 << format.bias), subnormal, normal);
  const Value sign =
      select(Value(format.has_negative_zero()) | (code != 0), bit_cast(number, Type::i32) >> 24 & Fp8Format::sign, 0);
  return select(magnitude <= abs(number), code | sign, format.nan);
}

}  // namespace attnjit::ir
