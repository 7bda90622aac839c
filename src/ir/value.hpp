// A Value stands for a number in a function that is being built. Arithmetic on values emits instructions, and folds
// what it can.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <utility>

#include "ir/program.hpp"

namespace attnjit::ir {

class FunctionBuilder;

/// A value is a constant, or an immutable number in every lane. Integers mix as in C, and an integer constant also
/// mixes with floats.
class Value {
 public:
  Value() = default;
  Value(std::same_as<bool> auto constant) : operand_{.type = Type::pred, .bits = constant ? 1 : 0} {}
  Value(int constant) : operand_{.type = Type::i32, .bits = constant} {}
  Value(std::int64_t constant) : operand_{.type = Type::i64, .bits = constant} {}
  Value(float constant) : operand_{.type = Type::f32, .bits = to_word(constant)} {}
  Value(FunctionBuilder* builder, Operand operand)
      : builder_(operand.is_constant() ? nullptr : builder), operand_(operand) {}

  Type type() const { return operand_.type; }
  const Operand& operand() const { return operand_; }
  FunctionBuilder* builder() const { return builder_; }
  bool is_constant() const { return operand_.is_constant(); }
  bool is(Word bits) const { return is_constant() && operand_.bits == bits; }

 private:
  FunctionBuilder* builder_ = nullptr;
  Operand operand_{};
};

/// A variable is a mutable register. Copies of a Variable name the same register, and reading it takes a snapshot.
class Variable {
 public:
  Variable(FunctionBuilder& builder, Type type);
  Variable(FunctionBuilder& builder, const Value& initial);

  Value get() const;
  void set(const Value& value) const;
  operator Value() const { return get(); }

  const Operand& operand() const { return operand_; }

 private:
  FunctionBuilder* builder_;
  Operand operand_;
};

Value operator+(const Value& a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator-(const Value& a);
Value operator*(const Value& a, const Value& b);

// Division, remainder and right shift are only for integers that aren't negative.
Value operator/(const Value& a, const Value& b);
Value operator%(const Value& a, const Value& b);
Value operator>>(const Value& a, const Value& bits);

Value operator<<(const Value& a, const Value& bits);
/// The rotation must be by 0 to 31 bits.
Value rotate_left(const Value& a, const Value& bits);
/// Returns the 64-bit product of two i32 that are taken as unsigned.
Value multiply_wide(const Value& a, const Value& b);
Value operator&(const Value& a, const Value& b);
Value operator|(const Value& a, const Value& b);
Value operator^(const Value& a, const Value& b);
Value operator!(const Value& a);

// A comparison of two i32 assumes that their difference doesn't overflow.
Value operator<(const Value& a, const Value& b);
Value operator<=(const Value& a, const Value& b);
Value operator>(const Value& a, const Value& b);
Value operator>=(const Value& a, const Value& b);
Value operator==(const Value& a, const Value& b);
Value operator!=(const Value& a, const Value& b);

/// Tests 0 <= index < count with one unsigned comparison.
Value within(const Value& index, const Value& count);

Value min(const Value& a, const Value& b);
Value max(const Value& a, const Value& b);
Value select(const Value& condition, const Value& chosen, const Value& otherwise);
Value fma(const Value& a, const Value& b, const Value& c);
Value abs(const Value& a);

// These four are the hardware's approximations, which flush subnormal numbers to zero.
Value exp2(const Value& a);
Value log2(const Value& a);
Value reciprocal(const Value& a);
Value sqrt(const Value& a);
/// This is one instruction where the target has `Feature::tanh`. Elsewhere it is a formula that is good to 20 bits.
Value tanh(const Value& a);

Value as_float(const Value& integer);
/// Rounds towards zero to an i32. It saturates, and NaN gives zero.
Value as_integer(const Value& real);
/// Reinterprets an i32 as an f32, or an f32 as an i32.
Value bit_cast(const Value& a, Type type);
Value widen(const Value& a);
Value narrow(const Value& a);
Value concatenate(const Value& low, const Value& high);

/// Rounds two floats to a 16-bit type, and puts them in one register.
Value pack(const Value& low, const Value& high, DType dtype);
/// Converts to float32 element `index` of a register that is full of 8-bit or 16-bit numbers, counted from the lowest.
Value unpack(const Value& word, int index, DType dtype);
Value permute(const Value& low, const Value& high, const Value& picks);
/// These picks join the low, or the high, halves of the two words.
constexpr int low_halves = 0x5410;
constexpr int high_halves = 0x7632;
/// Rounds four floats, which must be within range, to the target's own fp8. quantised.hpp has the other formats.
Value pack(const std::array<Value, 4>& numbers, DType dtype);

/// Splits an integer into a varying part plus a constant. Sums keep their constants outermost, so that the addresses of
/// a tile's elements share one register.
std::pair<Value, Word> split_constant(const Value& value);

/// Returns a mask of the bits of an i32 that aren't known to be zero.
std::uint32_t possible_bits(const Value& value);

}  // namespace attnjit::ir
