// Element types, and their conversion on the host.
#pragma once

#include <cstdint>
#include <string_view>

namespace attnjit {

enum class DType : std::uint8_t { f16, bf16, f32 };

/// Accepts the usual spellings in any letter case: "bf16", "bfloat16", "fp16", "half", "float32".
DType parse_dtype(std::string_view text);
std::string_view name(DType dtype);

/// Bytes in one element.
constexpr int size_of(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

/// Reads one element from host memory.
float read_element(const void* element, DType dtype);

/// Writes one element to host memory, rounding to nearest even.
void write_element(void* element, DType dtype, float value);

}  // namespace attnjit
