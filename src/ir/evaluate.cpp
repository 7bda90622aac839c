#include "ir/evaluate.hpp"

#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "support/error.hpp"
#include "support/number_formats.hpp"

namespace attnjit::ir {
namespace {

template <class T>
T decode(Word word) {
  if constexpr (std::is_same_v<T, float>) {
    return to_float(word);
  } else {
    return static_cast<T>(word);
  }
}

Word encode(float value) { return to_word(value); }
Word encode(bool value) { return value ? 1 : 0; }
Word encode(std::uint32_t value) { return static_cast<std::int32_t>(value); }
Word encode(std::uint64_t value) { return static_cast<Word>(value); }

struct Lanes {
  const std::array<const Word*, 3>& in;
  std::span<Word> out;

  template <class T, class Function>
  void unary(Function function) const {
    for (std::size_t n = 0; n < out.size(); ++n) out[n] = encode(function(decode<T>(in[0][n])));
  }

  template <class T, class Function>
  void binary(Function function) const {
    for (std::size_t n = 0; n < out.size(); ++n) out[n] = encode(function(decode<T>(in[0][n]), decode<T>(in[1][n])));
  }
};

// The special-function unit has no subnormal numbers.
float flushed(float value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0F, value) : value;
}

void evaluate_float(const Instruction& instruction, const Lanes& lanes) {
  switch (instruction.op) {
    case Op::add: return lanes.binary<float>(std::plus{});
    case Op::subtract: return lanes.binary<float>(std::minus{});
    case Op::multiply: return lanes.binary<float>(std::multiplies{});
    case Op::min: return lanes.binary<float>([](float a, float b) { return b < a || std::isnan(a) ? b : a; });
    case Op::max: return lanes.binary<float>([](float a, float b) { return b > a || std::isnan(a) ? b : a; });
    case Op::less: return lanes.binary<float>(std::less{});
    case Op::less_equal: return lanes.binary<float>(std::less_equal{});
    case Op::equal: return lanes.binary<float>(std::equal_to{});
    case Op::not_equal: return lanes.binary<float>(std::not_equal_to{});
    case Op::abs: return lanes.unary<float>([](float a) { return std::abs(a); });
    case Op::exp2: return lanes.unary<float>([](float a) { return flushed(std::exp2(a)); });
    case Op::log2: return lanes.unary<float>([](float a) { return std::log2(flushed(a)); });
    case Op::reciprocal: return lanes.unary<float>([](float a) { return flushed(1 / flushed(a)); });
    case Op::pack:
      return lanes.binary<float>([dtype = instruction.attributes.dtype](float low, float high) {
        return std::uint32_t{to_half(high, dtype)} << 16 | to_half(low, dtype);
      });
    case Op::fma:
      for (std::size_t n = 0; n < lanes.out.size(); ++n) {
        lanes.out[n] = to_word(std::fma(to_float(lanes.in[0][n]), to_float(lanes.in[1][n]), to_float(lanes.in[2][n])));
      }
      return;
    default: internal_error("{} is not arithmetic on floats", describe(instruction.op).name);
  }
}

template <class T>
void evaluate_integer(const Instruction& instruction, const Lanes& lanes) {
  using Signed = std::make_signed_t<T>;
  constexpr T bits = std::numeric_limits<T>::digits;
  switch (instruction.op) {
    case Op::add: return lanes.binary<T>(std::plus{});
    case Op::subtract: return lanes.binary<T>(std::minus{});
    case Op::multiply: return lanes.binary<T>(std::multiplies{});
    case Op::divide: return lanes.binary<T>([](T a, T b) { return b == 0 ? ~T{0} : a / b; });
    case Op::remainder: return lanes.binary<T>([](T a, T b) { return b == 0 ? ~T{0} : a % b; });
    case Op::min: return lanes.binary<Signed>([](Signed a, Signed b) { return static_cast<T>(std::min(a, b)); });
    case Op::max: return lanes.binary<Signed>([](Signed a, Signed b) { return static_cast<T>(std::max(a, b)); });
    case Op::bit_and: return lanes.binary<T>(std::bit_and{});
    case Op::bit_or: return lanes.binary<T>(std::bit_or{});
    case Op::bit_xor: return lanes.binary<T>(std::bit_xor{});
    case Op::shift_left: return lanes.binary<T>([](T a, T b) { return b < bits ? a << b : T{0}; });
    case Op::shift_right: return lanes.binary<T>([](T a, T b) { return b < bits ? a >> b : T{0}; });
    case Op::less: return lanes.binary<Signed>(std::less{});
    case Op::less_equal: return lanes.binary<Signed>(std::less_equal{});
    case Op::below: return lanes.binary<T>(std::less{});
    case Op::equal: return lanes.binary<T>(std::equal_to{});
    case Op::not_equal: return lanes.binary<T>(std::not_equal_to{});
    case Op::narrow: return lanes.unary<std::uint32_t>(std::identity{});
    case Op::concatenate: return lanes.binary<T>([](T low, T high) { return std::uint64_t{high} << 32 | low; });
    default: internal_error("{} is not arithmetic on integers", describe(instruction.op).name);
  }
}

}  // namespace

void evaluate(const Instruction& instruction, const std::array<const Word*, 3>& operands, std::span<Word> result) {
  const Lanes lanes{operands, result};
  if (instruction.op == Op::copy || instruction.op == Op::widen) return lanes.unary<std::uint64_t>(std::identity{});
  if (instruction.op == Op::select) {
    for (std::size_t n = 0; n < result.size(); ++n) result[n] = operands[0][n] != 0 ? operands[1][n] : operands[2][n];
    return;
  }
  switch (instruction.operands[0].type) {
    case Type::f32: return evaluate_float(instruction, lanes);
    case Type::i64: return evaluate_integer<std::uint64_t>(instruction, lanes);
    default: return evaluate_integer<std::uint32_t>(instruction, lanes);
  }
}

RecipeValues::RecipeValues(const Function& recipe, std::span<const Word> inputs) {
  for (const Instruction& instruction : recipe.body) {
    Word& result = values_[instruction.results[0].id];
    if (instruction.op == Op::parameter) {
      result = inputs[instruction.attributes.index];
      continue;
    }
    std::array<const Word*, 3> operands{};
    for (std::size_t n = 0; n < instruction.operands.size(); ++n) {
      const Operand& operand = instruction.operands[n];
      operands[n] = operand.is_constant() ? &operand.bits : &values_[operand.id];
    }
    evaluate(instruction, operands, {&result, 1});
  }
}

}  // namespace attnjit::ir
