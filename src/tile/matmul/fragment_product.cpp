#include "tile/matmul/fragment_product.hpp"

#include <algorithm>

#include "ir/fragments.hpp"

namespace attnjit::tile {
namespace {

using ir::Value;
using Values = std::vector<Value>;

// Floats as sums of two TF32 numbers.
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

// Three products for each: that of the two low halves is below a float's last bit. The unit truncates its sums, which
// would add up to a bias along a row, so for a long sum it starts from zero and the result is added outside it.
Values multiply_tf32(ir::Builder& builder, std::span<const Value> left, std::span<const Value> right, Values sums,
                     bool long_sum) {
  std::vector<std::pair<Halves, Halves>> steps;
  for (const std::size_t step : {0, 1}) {
    const auto a = left.subspan(4 * step);
    steps.emplace_back(Halves{a[0], a[2], a[1], a[3]}, Halves{right[2 * step], right[2 * step + 1]});
  }
  Values product = long_sum ? Values(sums.size(), 0.0F) : sums;
  for (const auto& [a, b] : steps) {
    product = builder.mma(DType::f32, a.low, b.high, product);
    product = builder.mma(DType::f32, a.high, b.low, product);
  }
  for (const auto& [a, b] : steps) product = builder.mma(DType::f32, a.high, b.high, product);
  for (std::size_t n = 0; n < sums.size() && long_sum; ++n) product[n] = sums[n] + product[n];
  return product;
}

}  // namespace

Values multiply_add(ir::Builder& builder, DType dtype, std::span<const Value> left, std::span<const Value> right,
                    Values sums, bool long_sum) {
  if (!builder.target().has(ir::Feature::mfma)) {
    if (is_fp8(dtype) && long_sum) {
      // The unit keeps only 14 bits of a sum.
      const Values product = builder.mma(dtype, left, right, Values(sums.size(), 0.0F));
      std::ranges::transform(sums, product, sums.begin(), ir::add);
      return sums;
    }
    return dtype == DType::f32 ? multiply_tf32(builder, left, right, sums, long_sum)
                               : builder.mma(dtype, left, right, sums);
  }
  if (dtype == DType::f32) {
    const auto bits = [](const Value& number) { return Values{bit_cast(number, ir::Type::i32)}; };
    for (std::size_t n = 0; n < left.size(); ++n) sums = builder.mfma(dtype, bits(right[n]), bits(left[n]), sums);
    return sums;
  }
  const std::size_t words = builder.target().has(ir::Feature::deep_mfma) ? left.size() : 2;
  for (std::size_t n = 0; n < left.size(); n += words)
    sums = builder.mfma(dtype, right.subspan(n, words), left.subspan(n, words), sums);
  return sums;
}

// Setting the lowest bit of a subnormal number's exponent adds 2⁻¹⁴ to its size. The second term takes that off again.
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
