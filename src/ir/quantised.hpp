// These functions convert the 8-bit floats and i8 with ordinary instructions, so that every target can take them all.
#pragma once

#include "ir/value.hpp"

namespace attnjit::ir {

/// Converts byte `index` of a word to float32. `unpack` calls this where the target has no instruction for the type.
Value decode_byte(const Value& word, int index, DType dtype);
/// Converts a float32 to an 8-bit type, in the lowest byte of the result. It rounds to nearest even, and saturates. In
/// i8, a NaN becomes 0.
Value encode_byte(const Value& number, DType dtype);

}  // namespace attnjit::ir
