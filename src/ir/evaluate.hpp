// This file defines what the arithmetic operations compute. Constant folding, launch recipes and the simulator all use
// it.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "ir/program.hpp"

namespace attnjit::ir {

/// Computes `result[n]` from `operands[…][n]`. Integers wrap. Division, remainder and right shift are unsigned.
void evaluate(const Instruction& instruction, const std::array<const Word*, 3>& operands, std::span<Word> result);

/// Holds everything about an arithmetic instruction except its registers.
struct Arithmetic {
  explicit Arithmetic(const Instruction& instruction);

  Op op;
  /// This is the type of the first operand.
  Type type;
  DType dtype;
  std::uint8_t index;
};

/// Holds a program's recipe, packed into a few cache lines because every launch evaluates it.
class Recipe {
 public:
  /// `place_of_input` says where among a call's inputs the one with this name is.
  Recipe(const Function& function, const std::function<int(const std::string&)>& place_of_input);

 private:
  friend class RecipeValues;

  /// A slot is an index into the recipe's values, where the registers come first and the constants follow.
  using Slot = std::uint16_t;

  struct Step {
    Arithmetic operation;
    Slot result;
    std::array<Slot, 3> operands;
  };

  std::size_t registers_;
  std::vector<Word> constants_;
  std::vector<std::pair<Slot, int>> inputs_;
  std::vector<Step> steps_;
};

/// Holds the values of a recipe's registers for one call. It lives on the stack, since launches must not allocate.
class RecipeValues {
 public:
  static constexpr std::size_t capacity = 2048;

  RecipeValues(const Recipe& recipe, std::span<const Word> inputs);

  Word operator()(const Operand& operand) const { return operand.is_constant() ? operand.bits : values_[operand.id]; }

 private:
  std::array<Word, capacity> values_;
};

}  // namespace attnjit::ir
