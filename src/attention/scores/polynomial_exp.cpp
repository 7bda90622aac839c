#include "attention/scores/polynomial_exp.hpp"

#include <array>

namespace attnjit::attention {
namespace {

using ir::Value;

// The last two of each run of this many elements take the polynomial.
constexpr std::size_t period = 16;

// These fit 2^f from -0.5 to 0.5, with the highest power first.
// NOLINTNEXTLINE(modernize-use-std-numbers): the fit's linear term is near ln 2, but not equal to it.
constexpr std::array coefficients{0.009582853F, 0.055906426F, 0.24024099F, 0.6931242F, 1.0F};

constexpr int mantissa_bits = 23;
constexpr float exponent_bias = 127;
// Adding this rounds a float to a whole number, and leaves that number's biased exponent in the lowest bits.
constexpr float rounder = 0x1.8p23F + exponent_bias;

// Each step is taken for both numbers before the next, so that the two can share an instruction.
std::array<Value, 2> polynomial_exp2(const std::array<Value, 2>& exponents) {
  const auto both = [](auto step) { return std::array<Value, 2>{step(0), step(1)}; };
  // Unlike `max`, this keeps a NaN. The lowest exponent gives a power of exactly zero, as a hidden score needs.
  const auto x = both([&](int n) { return select(exponents[n] < -exponent_bias, -exponent_bias, exponents[n]); });
  const auto rounded = both([&](int n) { return x[n] + rounder; });
  const auto whole = both([&](int n) { return rounded[n] - rounder; });
  const auto fraction = both([&](int n) { return x[n] - whole[n]; });
  auto sum = both([](int) { return Value(coefficients[0]); });
  for (const float coefficient : std::span(coefficients).subspan(1))
    sum = both([&](int n) { return fma(sum[n], fraction[n], coefficient); });
  const auto power =
      both([&](int n) { return bit_cast(bit_cast(rounded[n], ir::Type::i32) << mantissa_bits, ir::Type::f32); });
  return both([&](int n) { return sum[n] * power[n]; });
}

}  // namespace

void exp2_on_both_units(const tile::Line& line) {
  for (std::size_t n = 0; n < line.elements.size(); n += 2) {
    const std::array<Value, 2> exponents{line.elements[n], line.elements[n + 1]};
    const std::array<Value, 2> powers =
        (n + 2) % period == 0 ? polynomial_exp2(exponents) : std::array{exp2(exponents[0]), exp2(exponents[1])};
    line.elements[n].set(powers[0]);
    line.elements[n + 1].set(powers[1]);
  }
}

}  // namespace attnjit::attention
