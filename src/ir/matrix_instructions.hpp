// The table of matrix instructions says, for every vendor, which products the hardware computes and how it spreads
// their operands over the lanes.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "ir/fragments.hpp"
#include "ir/operations.hpp"

namespace attnjit::ir {

/// How a matrix unit adds products to its accumulators.
enum class Summation : std::uint8_t {
  /// It rounds to nearest, so the errors of a long sum tend to cancel.
  rounded,
  /// It truncates towards zero, losing about 2⁻²² of the sum in each instruction.
  truncated,
  /// It truncates each term to 14 bits, counted from the leading one of the largest.
  narrow,
};

/// One instruction that computes D (m×n) = A (m×k) · B (k×n) + C, where C and D are float32.
struct MatrixInstruction {
  std::string_view name;
  Op op;
  /// A target needs all of these features to have the instruction.
  FeatureSet features;
  /// The types that A and B can have. A target takes only its own format of fp8.
  std::vector<DType> types;
  int m;
  /// For wgmma and tcgen05 this is the least width, and any multiple of it up to 256 is allowed.
  int n;
  int k;
  /// How many lanes hold the instruction's fragments: those of one warp, or of a warpgroup.
  int lanes;
  /// Each of a lane's registers holds as many consecutive elements of a fragment as fit, lowest first.
  Fragment a;
  /// This fragment is empty if the instruction reads B from shared memory.
  Fragment b;
  /// D has the same fragment as C.
  Fragment c;
  Summation summation = Summation::rounded;
  /// Whether the unit reads only the `tf32_bits` of a float32 operand.
  bool reads_tf32 = false;
  /// Whether the hardware is given B as its left operand and A as its right, and so computes the transposed product.
  /// The fragments describe A, B and C as the caller sees them.
  bool exchanges_operands = false;

  /// Whether the target has this instruction for operands of this type.
  bool is_available(const TargetInfo& target, DType dtype) const;
};

/// These are the bits of a float32 that TF32 keeps: the sign, the exponent and ten bits of mantissa.
constexpr int tf32_bits = -(1 << 13);

std::span<const MatrixInstruction> matrix_instructions();

/// Whether the target has any matrix instruction for operands of this type.
bool multiplies(const TargetInfo& target, DType dtype);

/// Selects the deepest instruction that `warps` of the target execute together on this type, among those whose k is at
/// most `depth`. Throws InternalError if there is none.
const MatrixInstruction& matrix_instruction(const TargetInfo& target, DType dtype, int warps, int depth);

}  // namespace attnjit::ir
