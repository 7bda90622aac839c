// Element types, and their conversion on the host.
#pragma once

#include <cstdint>
#include <string_view>

namespace attnjit {

/// The type of a tensor's elements. Attention computes on the first five. `e5m2` and `i8` are for caches of keys and
/// values, and the others for lengths, seeds and masks.
enum class DType : std::uint8_t {
  f16,
  bf16,
  f32,
  /// The standard (OCP) 8-bit float, whose largest value is 448.
  e4m3,
  /// The 8-bit float of AMD's gfx942, whose largest value is 240.
  e4m3fnuz,
  i32,
  i64,
  boolean,
  /// The 8-bit float with the range of f16, whose largest finite value is 57344.
  e5m2,
  i8,
};

/// Reads a type's name. It accepts the usual spellings in any letter case, such as "bf16", "bfloat16", "half" and
/// "float32".
DType parse_dtype(std::string_view text);
std::string_view name(DType dtype);

/// Returns the size of one element in bytes.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::e4m3:
    case DType::e4m3fnuz:
    case DType::e5m2:
    case DType::i8:
    case DType::boolean: return 1;
    case DType::f16:
    case DType::bf16: return 2;
    case DType::i64: return 8;
    default: return 4;
  }
}

constexpr bool is_fp8(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e4m3fnuz || dtype == DType::e5m2; }
constexpr bool is_floating(DType dtype) { return dtype <= DType::f32 || is_fp8(dtype); }
/// Returns whether this is one of the 8-bit types that keys and values can have under 16-bit queries.
constexpr bool is_quantised(DType dtype) { return is_fp8(dtype) || dtype == DType::i8; }

/// Reads one element from host memory.
float read_element(const void* element, DType dtype);
/// Reads one integer or boolean element from host memory, without rounding it to a float.
std::int64_t read_integer(const void* element, DType dtype);

/// Writes one element to host memory, rounding to nearest even. The 8-bit types saturate.
void write_element(void* element, DType dtype, float value);

}  // namespace attnjit
