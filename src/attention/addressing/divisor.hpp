// Division by a number of the call, which a kernel does by multiplying, since GPUs have no instruction to divide.
#pragma once

#include <string>

#include "ir/builder.hpp"

namespace attnjit::attention {

/// Divides integers that aren't negative, by a constant or by a positive parameter of the kernel.
class Divisor {
 public:
  Divisor(int constant) : value_(constant) {}
  /// Passes a value of the recipe to the kernel, with its inverse. One below 1 is taken as 1.
  Divisor(ir::Builder& builder, const std::string& name, const ir::Value& on_host)
      : value_(builder.parameter(name + "_divisor", max(on_host, 1))),
        inverse_(builder.parameter(name + "_inverse", narrow(ir::Value(std::int64_t{0xffffffff}) / max(on_host, 1)))) {}

  const ir::Value& value() const { return value_; }

  ir::Value quotient(const ir::Value& number) const {
    if (value_.is_constant()) return number / value_;
    // This guess is at most one too small.
    const ir::Value guess = narrow(multiply_wide(number, inverse_) >> 32);
    return guess + select(number - guess * value_ < value_, 0, 1);
  }
  ir::Value remainder(const ir::Value& number) const {
    return value_.is_constant() ? number % value_ : number - quotient(number) * value_;
  }

 private:
  ir::Value value_;
  ir::Value inverse_;
};

}  // namespace attnjit::attention
