// The 8-bit floats in ordinary instructions, so that every target takes both formats.
#pragma once

#include "ir/value.hpp"

namespace attnjit::ir {

/// What `unpack` falls back on.
Value decode_fp8(const Value& word, int index, DType dtype);
/// In the lowest byte. It rounds to nearest even, and saturates.
Value encode_fp8(const Value& number, DType dtype);

}  // namespace attnjit::ir
