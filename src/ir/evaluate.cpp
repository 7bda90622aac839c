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

// A count that is known to be one spares a launch's recipe the loops.
template <std::size_t Count>
struct Lanes {
  const std::array<const Word*, 3>& in;
  std::span<Word, Count> out;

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

template <std::size_t Count>
void evaluate_float(const Instruction& instruction, const Lanes<Count>& lanes) {
  switch (instruction.op) {
    case Op::add: return lanes.template binary<float>(std::plus{});
    case Op::subtract: return lanes.template binary<float>(std::minus{});
    case Op::multiply: return lanes.template binary<float>(std::multiplies{});
    case Op::min: return lanes.template binary<float>([](float a, float b) { return b < a || std::isnan(a) ? b : a; });
    case Op::max: return lanes.template binary<float>([](float a, float b) { return b > a || std::isnan(a) ? b : a; });
    case Op::less: return lanes.template binary<float>(std::less{});
    case Op::less_equal: return lanes.template binary<float>(std::less_equal{});
    case Op::equal: return lanes.template binary<float>(std::equal_to{});
    case Op::not_equal: return lanes.template binary<float>(std::not_equal_to{});
    case Op::abs: return lanes.template unary<float>([](float a) { return std::abs(a); });
    case Op::exp2: return lanes.template unary<float>([](float a) { return flushed(std::exp2(a)); });
    case Op::log2: return lanes.template unary<float>([](float a) { return std::log2(flushed(a)); });
    case Op::reciprocal: return lanes.template unary<float>([](float a) { return flushed(1 / flushed(a)); });
    case Op::pack:
      return lanes.template binary<float>([dtype = instruction.attributes.dtype](float low, float high) {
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

template <class T, std::size_t Count>
void evaluate_integer(const Instruction& instruction, const Lanes<Count>& lanes) {
  using Signed = std::make_signed_t<T>;
  constexpr T bits = std::numeric_limits<T>::digits;
  switch (instruction.op) {
    case Op::add: return lanes.template binary<T>(std::plus{});
    case Op::subtract: return lanes.template binary<T>(std::minus{});
    case Op::multiply: return lanes.template binary<T>(std::multiplies{});
    case Op::divide: return lanes.template binary<T>([](T a, T b) { return b == 0 ? ~T{0} : a / b; });
    case Op::remainder: return lanes.template binary<T>([](T a, T b) { return b == 0 ? ~T{0} : a % b; });
    case Op::min:
      return lanes.template binary<Signed>([](Signed a, Signed b) { return static_cast<T>(std::min(a, b)); });
    case Op::max:
      return lanes.template binary<Signed>([](Signed a, Signed b) { return static_cast<T>(std::max(a, b)); });
    case Op::bit_and: return lanes.template binary<T>(std::bit_and{});
    case Op::bit_or: return lanes.template binary<T>(std::bit_or{});
    case Op::bit_xor: return lanes.template binary<T>(std::bit_xor{});
    case Op::shift_left: return lanes.template binary<T>([](T a, T b) { return b < bits ? a << b : T{0}; });
    case Op::shift_right: return lanes.template binary<T>([](T a, T b) { return b < bits ? a >> b : T{0}; });
    case Op::less: return lanes.template binary<Signed>(std::less{});
    case Op::less_equal: return lanes.template binary<Signed>(std::less_equal{});
    case Op::below: return lanes.template binary<T>(std::less{});
    case Op::equal: return lanes.template binary<T>(std::equal_to{});
    case Op::not_equal: return lanes.template binary<T>(std::not_equal_to{});
    case Op::unpack:
      return lanes.template unary<T>([&attributes = instruction.attributes](T pair) {
        return from_half(static_cast<std::uint16_t>(pair >> 16 * attributes.index), attributes.dtype);
      });
    case Op::narrow: return lanes.template unary<std::uint32_t>(std::identity{});
    case Op::concatenate:
      return lanes.template binary<T>([](T low, T high) { return std::uint64_t{high} << 32 | low; });
    default: internal_error("{} is not arithmetic on integers", describe(instruction.op).name);
  }
}

template <std::size_t Count>
void evaluate_lanes(const Instruction& instruction, const Lanes<Count>& lanes) {
  const auto& [operands, result] = lanes;
  if (instruction.op == Op::copy || instruction.op == Op::widen)
    return lanes.template unary<std::uint64_t>(std::identity{});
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

}  // namespace

void evaluate(const Instruction& instruction, const std::array<const Word*, 3>& operands, std::span<Word> result) {
  evaluate_lanes<std::dynamic_extent>(instruction, {operands, result});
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
    evaluate_lanes<1>(instruction, {operands, std::span<Word, 1>(&result, 1)});
  }
}

}  // namespace attnjit::ir
