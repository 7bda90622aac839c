#include "ir/evaluate.hpp"

#include <algorithm>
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

// The number of lanes is a template parameter so that a launch's recipe, which has one lane, is evaluated without
// loops.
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

  template <class T, class Third, class Function>
  void ternary(Function function) const {
    for (std::size_t n = 0; n < out.size(); ++n)
      out[n] = encode(function(decode<T>(in[0][n]), decode<T>(in[1][n]), decode<Third>(in[2][n])));
  }
};

// The special-function unit treats subnormal numbers as zero.
float flushed(float value) {
  return std::abs(value) < std::numeric_limits<float>::min() ? std::copysign(0.0F, value) : value;
}

std::uint32_t truncated(float value) {
  return std::isnan(value) ? 0 : static_cast<std::int32_t>(std::clamp<double>(value, -0x1p31, 0x1p31 - 1));
}

template <std::size_t Count>
void evaluate_float(const Arithmetic& operation, const Lanes<Count>& lanes) {
  switch (operation.op) {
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
    case Op::sqrt: return lanes.template unary<float>([](float a) { return std::sqrt(flushed(a)); });
    case Op::tanh: return lanes.template unary<float>([](float a) { return std::tanh(a); });
    case Op::to_integer: return lanes.template unary<float>(truncated);
    case Op::pack:
      return lanes.template binary<float>([dtype = operation.dtype](float low, float high) {
        return std::uint32_t{to_half(high, dtype)} << 16 | to_half(low, dtype);
      });
    case Op::push_bytes:
      return lanes.template ternary<float, std::uint32_t>(
          [dtype = operation.dtype](float low, float high, std::uint32_t rest) {
            return rest << 16 | std::uint32_t{to_fp8(high, dtype)} << 8 | to_fp8(low, dtype);
          });
    case Op::fma:
      return lanes.template ternary<float, float>([](float a, float b, float c) { return std::fma(a, b, c); });
    default: internal_error("{} is not arithmetic on floats", describe(operation.op).name);
  }
}

std::uint32_t permuted(std::uint32_t low, std::uint32_t high, std::uint32_t picks) {
  std::uint32_t result = 0;
  for (int n = 0; n < 4; ++n) result |= ((std::uint64_t{high} << 32 | low) >> 8 * (picks >> 4 * n & 7) & 0xff) << 8 * n;
  return result;
}

template <class T, std::size_t Count>
void evaluate_integer(const Arithmetic& operation, const Lanes<Count>& lanes) {
  using Signed = std::make_signed_t<T>;
  constexpr T bits = std::numeric_limits<T>::digits;
  switch (operation.op) {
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
    case Op::rotate_left: return lanes.template binary<T>([](T a, T b) { return std::rotl(a, static_cast<int>(b)); });
    case Op::multiply_wide: return lanes.template binary<T>([](T a, T b) { return std::uint64_t{a} * b; });
    case Op::to_float: return lanes.template unary<Signed>([](Signed a) { return static_cast<float>(a); });
    case Op::less: return lanes.template binary<Signed>(std::less{});
    case Op::less_equal: return lanes.template binary<Signed>(std::less_equal{});
    case Op::below: return lanes.template binary<T>(std::less{});
    case Op::equal: return lanes.template binary<T>(std::equal_to{});
    case Op::not_equal: return lanes.template binary<T>(std::not_equal_to{});
    case Op::unpack:
      return lanes.template unary<T>(
          [&operation](T word) { return from_word(word, operation.index, operation.dtype); });
    case Op::permute: return lanes.template ternary<std::uint32_t, std::uint32_t>(permuted);
    case Op::narrow: return lanes.template unary<std::uint32_t>(std::identity{});
    case Op::concatenate:
      return lanes.template binary<T>([](T low, T high) { return std::uint64_t{high} << 32 | low; });
    default: internal_error("{} is not arithmetic on integers", describe(operation.op).name);
  }
}

template <std::size_t Count>
void evaluate_lanes(const Arithmetic& operation, const Lanes<Count>& lanes) {
  const auto& [operands, result] = lanes;
  if (operation.op == Op::copy || operation.op == Op::widen || operation.op == Op::bit_cast)
    return lanes.template unary<std::uint64_t>(std::identity{});
  if (operation.op == Op::select) {
    for (std::size_t n = 0; n < result.size(); ++n) result[n] = operands[0][n] != 0 ? operands[1][n] : operands[2][n];
    return;
  }
  switch (operation.type) {
    case Type::f32: return evaluate_float(operation, lanes);
    case Type::i64: return evaluate_integer<std::uint64_t>(operation, lanes);
    default: return evaluate_integer<std::uint32_t>(operation, lanes);
  }
}

}  // namespace

Arithmetic::Arithmetic(const Instruction& instruction)
    : op(instruction.op),
      type(instruction.operands[0].type),
      dtype(instruction.attributes.dtype),
      index(static_cast<std::uint8_t>(instruction.attributes.index)) {}

void evaluate(const Instruction& instruction, const std::array<const Word*, 3>& operands, std::span<Word> result) {
  evaluate_lanes<std::dynamic_extent>(Arithmetic(instruction), {operands, result});
}

Recipe::Recipe(const Function& function, const std::function<int(const std::string&)>& place_of_input)
    : registers_(function.registers.size()) {
  const auto slot = [&](const Operand& operand) {
    if (operand.is_constant()) constants_.push_back(operand.bits);
    return static_cast<Slot>(operand.is_constant() ? registers_ + constants_.size() - 1 : operand.id);
  };
  for (const Instruction& instruction : function.body) {
    if (instruction.op == Op::parameter) {
      inputs_.emplace_back(slot(instruction.results[0]),
                           place_of_input(function.parameters[instruction.attributes.index].name));
      continue;
    }
    Step& step = steps_.emplace_back(Step{Arithmetic(instruction), slot(instruction.results[0]), {}});
    std::ranges::transform(instruction.operands, step.operands.begin(), slot);
  }
  ensure(registers_ + constants_.size() <= RecipeValues::capacity, "the recipe is too long");
}

RecipeValues::RecipeValues(const Recipe& recipe, std::span<const Word> inputs) {
  std::ranges::copy(recipe.constants_, &values_[recipe.registers_]);
  for (const auto& [slot, place] : recipe.inputs_) values_[slot] = inputs[place];
  for (const auto& [operation, result, in] : recipe.steps_) {
    const std::array<const Word*, 3> operands{&values_[in[0]], &values_[in[1]], &values_[in[2]]};
    evaluate_lanes<1>(operation, {operands, std::span<Word, 1>(&values_[result], 1)});
  }
}

}  // namespace attnjit::ir
