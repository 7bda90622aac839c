// These functions convert 8-bit floats with ordinary instructions, so that every target can take both formats.
#pragma once

#include "ir/value.hpp"

namespace attnjit::ir {

/// Converts byte `index` of a word to float32. `unpack` calls this where the target has no instruction for the type.
Value decode_fp8(const Value& word, int index, DType dtype);
/// Converts a float32 to fp8, in the lowest byte of the result. It rounds to nearest even, and saturates.
Value encode_fp8(const Value& number, DType dtype);

}  // namespace attnjit::ir
