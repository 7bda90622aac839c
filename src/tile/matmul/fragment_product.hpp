// One warp's product of fragments, in the instructions that the target has for their type.
#pragma once

#include "ir/builder.hpp"

namespace attnjit::tile {

/// left · right + sums, each in the fragments of the target's `matrix_instruction`. On AMD, the operands may be those
/// of two steps along k side by side. A `long_sum` goes on over many matmuls.
std::vector<ir::Value> multiply_add(ir::Builder& builder, DType dtype, std::span<const ir::Value> left,
                                    std::span<const ir::Value> right, std::vector<ir::Value> sums, bool long_sum);

/// Operands whose sum is exactly this one, and none of whose numbers the target's matmuls flush to zero. There are two
/// for f16 on a target that flushes subnormal numbers, and otherwise one.
std::vector<std::vector<ir::Value>> unflushed_terms(const ir::TargetInfo& target, DType dtype,
                                                    const std::vector<ir::Value>& operand);

}  // namespace attnjit::tile
