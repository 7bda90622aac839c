// The meaning of the arithmetic operations, shared by constant folding, launch recipes and the simulator.
#pragma once

#include <array>
#include <span>

#include "ir/program.hpp"

namespace attnjit::ir {

/// Computes `result[n]` from `operands[…][n]`. Integers wrap. Division, remainder and right shift are unsigned.
void evaluate(const Instruction& instruction, const std::array<const Word*, 3>& operands, std::span<Word> result);

/// The values of a recipe's registers for one call. It lives on the stack, since launches must not allocate.
class RecipeValues {
 public:
  static constexpr std::size_t capacity = 1024;

  /// `inputs` has a value for each of the recipe's parameters.
  RecipeValues(const Function& recipe, std::span<const Word> inputs);

  Word operator()(const Operand& operand) const { return operand.is_constant() ? operand.bits : values_[operand.id]; }

 private:
  std::array<Word, capacity> values_;
};

}  // namespace attnjit::ir
