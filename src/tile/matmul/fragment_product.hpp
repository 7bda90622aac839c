// These functions compute one warp's product of fragments, with the instructions that the target has for their type.
#pragma once

#include "ir/builder.hpp"

namespace attnjit::tile {

/// Returns left · right + sums, each in the fragments of the target's `square_instruction`. The operands may be those
/// of two squares along k side by side. Set `long_sum` if the sums go on over many matmuls.
std::vector<ir::Value> multiply_add(ir::Builder& builder, DType dtype, std::span<const ir::Value> left,
                                    std::span<const ir::Value> right, std::vector<ir::Value> sums, bool long_sum);

/// Splits an operand into terms whose sum is exactly the operand, and none of whose numbers the target's matmuls flush
/// to zero. There are two terms for f16 on a target that flushes subnormal numbers, and otherwise one.
std::vector<std::vector<ir::Value>> unflushed_terms(const ir::TargetInfo& target, DType dtype,
                                                    const std::vector<ir::Value>& operand);

}  // namespace attnjit::tile
