// Rounding of counts, and common constants. The templates work on values of the IR as well as on integers.
#pragma once

#include <limits>

namespace attnjit {

template <class Number, class Divisor>
constexpr auto ceil_div(const Number& number, const Divisor& divisor) {
  return (number + (divisor - 1)) / divisor;
}

template <class Number, class Multiple>
constexpr auto round_up(const Number& number, const Multiple& multiple) {
  return ceil_div(number, multiple) * multiple;
}

constexpr int kibibyte = 1024;
constexpr float infinity = std::numeric_limits<float>::infinity();

}  // namespace attnjit
