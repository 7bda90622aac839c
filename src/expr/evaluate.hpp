// From an expression to the IR that computes it. With constant inputs the IR folds, so this also runs on the host.
#pragma once

#include <functional>
#include <map>

#include "expr/expression.hpp"

namespace attnjit::expr {

using ir::Value;

/// Emits the read of a load's tensor at these indices, and returns the element.
using Load = std::function<Value(const Node& load, const std::vector<Value>& indices)>;
using Variables = std::map<std::string, Value>;

/// Emits the IR for expressions, and computes each node only once. It remembers the values, so it must not outlive the
/// region of the IR (such as a loop's body) that it is used in.
class Evaluator {
 public:
  Evaluator(Variables variables, Load load) : variables_(std::move(variables)), load_(std::move(load)) {}

  Value operator()(const Expression& expression);
  std::vector<Value> operands(const Expression& expression);

 private:
  Value compute(const Expression& expression);
  Value to_real(const Expression& number);

  Variables variables_;
  Load load_;
  /// The value of each node so far. The stored expression keeps the node alive, so that its address can't be reused.
  std::map<const Node*, std::pair<Expression, Value>> known_;
};

/// Applies an operator to values. Integers divide as in C, except that dividing by zero gives zero. A shift takes the
/// lowest five bits of its count, or the lowest six if its operands have 64 bits.
Value operate(Op op, const std::vector<Value>& operands);

/// This number is beyond any position, yet a position can be subtracted from it without overflow.
constexpr int far = 1 << 30;

/// Converts a condition or an integer to another type, as `Op::convert` does. An i64 that becomes an `integer`
/// saturates at ±`far`.
Value converted(const Value& number, Type type);

}  // namespace attnjit::expr
