// Score and mask functions as graphs of typed nodes. Nodes are immutable, and made only by the functions here.
#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "ir/value.hpp"

namespace attnjit::expr {

/// The type of an expression. An `integer` has 32 bits, and a `wide` one has 64. When two types meet in an operator,
/// the earlier is converted to the later, as in C. The enumerators are in the same order as the IR's types that hold
/// them.
enum class Type : std::uint8_t { boolean, integer, wide, real };

enum class Op : std::uint8_t {
  /// A constant, or a number that the kernel already has.
  value,
  variable,
  /// An element of a tensor. The operands are its indices.
  load,
  convert,
  /// Rounds a float towards zero, to an integer.
  truncate,
  negate,
  abs,
  exp,
  log,
  tanh,
  sigmoid,
  sqrt,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  floor_divide,
  min,
  max,
  shift_left,
  shift_right,
  bit_and,
  bit_or,
  bit_xor,
  less,
  less_equal,
  equal,
  logical_not,
  logical_and,
  logical_or,
  select,
};

struct Node;

class Expression {
 public:
  /// Makes an expression from a value of the IR, or from a constant that converts to one.
  template <std::convertible_to<ir::Value> Number>
  Expression(const Number& number) : Expression(of(ir::Value(number))) {}

  static Expression variable(const std::string& name, Type type);
  static Expression load(const std::string& tensor, Type type, const std::vector<Expression>& indices);
  /// Converts the operands as C would, and folds what is trivial. Throws UsageError if their types don't suit `op`.
  static Expression make(Op op, std::vector<Expression> operands);

  const Node* operator->() const { return node_.get(); }
  const Node* node() const { return node_.get(); }
  const Expression& operator[](std::size_t operand) const;
  /// Converts the expression to another type. A wide integer saturates when it becomes a 32-bit one.
  Expression as(Type type) const;
  bool uses(const std::string& variable) const;
  /// Returns whether the expression is this constant, whatever its type.
  bool is(int constant) const;

 private:
  explicit Expression(Node node);
  static Expression of(const ir::Value& value);

  std::shared_ptr<const Node> node_;
};

struct Node {
  Op op;
  Type type;
  std::vector<Expression> operands{};
  ir::Value value{};
  /// The name of the variable, or of the tensor that is loaded.
  std::string name{};
  /// The names of all variables that the node depends on, through its operands too.
  std::set<std::string> variables{};
};

/// Returns the distinct nodes of an expression. Each comes after its operands, so the last is the whole.
std::vector<Expression> parts_of(const Expression& expression);
/// Returns the distinct loads within an expression. A load in another's indices comes before that other.
std::vector<Expression> loads_in(const Expression& expression);

inline Expression operator-(const Expression& a) { return Expression::make(Op::negate, {a}); }
inline Expression operator!(const Expression& a) { return Expression::make(Op::logical_not, {a}); }
inline Expression operator+(const Expression& a, const Expression& b) { return Expression::make(Op::add, {a, b}); }
inline Expression operator-(const Expression& a, const Expression& b) { return Expression::make(Op::subtract, {a, b}); }
inline Expression operator*(const Expression& a, const Expression& b) { return Expression::make(Op::multiply, {a, b}); }
inline Expression operator/(const Expression& a, const Expression& b) { return Expression::make(Op::divide, {a, b}); }
inline Expression operator<(const Expression& a, const Expression& b) { return Expression::make(Op::less, {a, b}); }
inline Expression operator<=(const Expression& a, const Expression& b) {
  return Expression::make(Op::less_equal, {a, b});
}
inline Expression operator==(const Expression& a, const Expression& b) { return Expression::make(Op::equal, {a, b}); }
inline Expression operator&&(const Expression& a, const Expression& b) {
  return Expression::make(Op::logical_and, {a, b});
}
inline Expression operator||(const Expression& a, const Expression& b) {
  return Expression::make(Op::logical_or, {a, b});
}
inline Expression abs(const Expression& a) { return Expression::make(Op::abs, {a}); }
inline Expression tanh(const Expression& a) { return Expression::make(Op::tanh, {a}); }
/// Divides and rounds down. `b` must be positive.
inline Expression floor_divide(const Expression& a, const Expression& b) {
  return Expression::make(Op::floor_divide, {a, b});
}
inline Expression select(const Expression& condition, const Expression& chosen, const Expression& otherwise) {
  return Expression::make(Op::select, {condition, chosen, otherwise});
}

}  // namespace attnjit::expr
