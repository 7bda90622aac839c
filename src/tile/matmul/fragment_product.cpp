#include "tile/matmul/fragment_product.hpp"

#include <algorithm>
#include <utility>

#include "ir/matrix_instructions.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::tile {
namespace {

using ir::Value;
using Values = std::vector<Value>;

// Splits each float into the sum of two TF32 numbers.
struct Halves {
  Halves(std::initializer_list<Value> floats) {
    for (const Value& number : floats) {
      high.push_back(bit_cast(number, ir::Type::i32) & ir::tf32_bits);
      low.push_back(bit_cast(number - bit_cast(high.back(), ir::Type::f32), ir::Type::i32));
    }
  }

  Values high;
  Values low;
};

// Multiplies floats with three TF32 products in each step, leaving out that of the two low halves, which is below a
// float's last bit. The unit truncates its sums, which would add up to a bias along a row, so for a long sum it starts
// from zero and the result is added outside it.
Values multiply_tf32(ir::Builder& builder, const ir::MatrixInstruction& instruction, std::span<const Value> left,
                     std::span<const Value> right, Values sums, bool long_sum) {
  std::vector<std::pair<Halves, Halves>> steps;
  for (const std::size_t step : {0, 1}) {
    const auto a = left.subspan(4 * step);
    steps.emplace_back(Halves{a[0], a[2], a[1], a[3]}, Halves{right[2 * step], right[2 * step + 1]});
  }
  Values product = long_sum ? Values(sums.size(), 0.0F) : sums;
  for (const auto& [a, b] : steps) {
    product = builder.multiply(instruction, DType::f32, a.low, b.high, product);
    product = builder.multiply(instruction, DType::f32, a.high, b.low, product);
  }
  for (const auto& [a, b] : steps) product = builder.multiply(instruction, DType::f32, a.high, b.high, product);
  for (std::size_t n = 0; n < sums.size() && long_sum; ++n) product[n] = sums[n] + product[n];
  return product;
}

// Returns the registers of a fragment for one step along k, as the integers that matrix instructions take.
Values words_of_step(std::span<const Value> operand, std::size_t registers, int step) {
  Values words;
  for (const Value& word : operand.subspan(step * registers, registers)) words.push_back(bit_cast(word, ir::Type::i32));
  return words;
}

}  // namespace

Values multiply_add(ir::Builder& builder, DType dtype, std::span<const Value> left, std::span<const Value> right,
                    Values sums, bool long_sum) {
  const ir::TargetInfo& target = builder.target();
  const int depth = static_cast<int>(left.size()) * target.lanes * 4 / size_of(dtype) / square;
  const ir::MatrixInstruction& instruction = matrix_instruction(target, dtype, 1, depth);
  if (instruction.reads_tf32) return multiply_tf32(builder, instruction, left, right, sums, long_sum);

  // A unit that keeps only 14 bits would drop small products from a long sum, so they are added outside it.
  const bool adds_outside = long_sum && instruction.summation == ir::Summation::narrow;
  Values product = adds_outside ? Values(sums.size(), 0.0F) : sums;
  for (int step = 0; std::cmp_less(step, left.size() / instruction.a.registers(dtype)); ++step) {
    const Values a = words_of_step(left, instruction.a.registers(dtype), step);
    const Values b = words_of_step(right, instruction.b.registers(dtype), step);
    product = builder.multiply(instruction, dtype, a, b, product);
  }
  if (!adds_outside) return product;
  std::ranges::transform(sums, product, sums.begin(), ir::add);
  return sums;
}

// Setting the lowest bit of a subnormal number's exponent makes it normal, and adds 2⁻¹⁴ to its magnitude. The second
// term takes that off again.
std::vector<Values> unflushed_terms(const ir::TargetInfo& target, DType dtype, const Values& operand) {
  if (!target.flushes_subnormals || dtype != DType::f16) return {operand};
  // Each word holds two numbers.
  constexpr int sizes = 0x7fff7fff;
  constexpr int signs = ~sizes;
  constexpr int exponents = 0x7c007c00;
  constexpr int exponent_bits = 5;
  std::vector<Values> terms(2);
  for (const Value& word : operand) {
    const auto carry_if_any = [&](int bits) { return (word & bits) + bits; };
    const Value least_normal = ((carry_if_any(sizes) ^ carry_if_any(exponents)) & signs) >> exponent_bits;
    terms[0].push_back(word | least_normal);
    terms[1].push_back(((word & signs) ^ signs) | least_normal);
  }
  return terms;
}

}  // namespace attnjit::tile
