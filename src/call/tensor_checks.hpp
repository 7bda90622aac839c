// Checks of one tensor. Each throws UsageError if it fails.
#pragma once

#include "call/call.hpp"

namespace attnjit::detail {

/// Kernels that give each row a block or a warp of its own count those rows in 32 bits.
constexpr std::int64_t max_rows = std::int64_t{1} << 30;

/// Checks that the tensor's shape, strides and address describe memory that could exist.
void check_memory(const NamedTensor& tensor);
/// Checks that no two elements of an output share an address.
void check_no_overlap(const NamedTensor& tensor);
/// Checks that a gradient which is added up in the workspace has at most `max_rows` rows.
void check_gradient_rows(const NamedTensor& tensor);
/// Checks that a built-in tensor may have this type.
void check_type(const attention::TensorInfo& tensor, DType dtype, const attention::Variant& variant);

inline Dims without_last_axes(const Dims& shape, int count) {
  return Dims(std::span(shape.begin(), shape.end() - count));
}

// In the shapes that these two are given, a length of -1 matches any length.
void check_broadcast(const NamedTensor& tensor, const Dims& whole);
void check_shape(const NamedTensor& tensor, const Dims& shape);

}  // namespace attnjit::detail
