#include "expr/expression.hpp"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "expr/evaluate.hpp"
#include "support/error.hpp"

namespace attnjit::expr {
namespace {

using Operands = std::vector<Expression>;

Type widest(const Operands& operands, Type least, std::size_t first = 0) {
  for (std::size_t n = first; n < operands.size(); ++n) least = std::max(least, operands[n]->type);
  return least;
}

Type operand_type(Op op, const Operands& operands) {
  switch (op) {
    case Op::logical_not:
    case Op::logical_and:
    case Op::logical_or: return Type::boolean;
    case Op::exp:
    case Op::log:
    case Op::tanh:
    case Op::sigmoid:
    case Op::sqrt: return Type::real;
    case Op::remainder:
    case Op::floor_divide:
    case Op::shift_left:
    case Op::shift_right:
    case Op::bit_and:
    case Op::bit_or:
    case Op::bit_xor:
      if (widest(operands, Type::integer) == Type::real) refuse("this operator takes integers, not floats");
      return widest(operands, Type::integer);
    case Op::select: return widest(operands, Type::boolean, 1);
    default: return widest(operands, Type::integer);
  }
}

bool is_whole_constant(const Expression& number) {
  return number->op == Op::value && number->value.is_constant() && number->type != Type::real;
}

// Folds arithmetic on integer constants in 64 bits, so that a constant such as 86400000 * 30 becomes wide instead of
// overflowing.
std::optional<Expression> exact_constant(Op op, const Operands& in) {
  const bool grows = op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::shift_left;
  if (!grows || !std::ranges::all_of(in, is_whole_constant)) return std::nullopt;
  const Value result = operate(op, {widen(in[0]->value), widen(in[1]->value)});
  return in[0]->type == Type::integer && std::in_range<int>(result.operand().bits) ? narrow(result) : result;
}

// Returns whether this divides a position by a wide integer. Dividing in 64 bits is slow, and here 32 bits are enough:
// a divisor that saturates is still larger than any position.
bool divides_positions(Op op, const Operands& in) {
  return (op == Op::divide || op == Op::remainder) && in[0]->type == Type::integer && in[1]->type == Type::wide &&
         loads_in(in[0]).empty() && !in[0]->variables.empty();
}

// Removes operations with 0 and 1, of which derivatives have many. A product with 0 is taken as 0, even if the other
// factor could be infinite or NaN.
std::optional<Expression> folded(Op op, const Operands& in) {
  const auto without = [&](int neutral) -> std::optional<Expression> {
    if (in[0].is(neutral)) return in[1];
    return in[1].is(neutral) ? std::optional(in[0]) : std::nullopt;
  };
  switch (op) {
    case Op::add:
    case Op::logical_or: return without(0);
    case Op::multiply:
    case Op::logical_and: return in[0].is(0) || in[1].is(0) ? in[in[0].is(0) ? 0 : 1] : without(1);
    case Op::subtract:
      if (in[1].is(0)) return in[0];
      return in[0].is(0) ? std::optional(-in[1]) : std::nullopt;
    case Op::negate:
    case Op::divide: return in[0].is(0) ? std::optional(in[0]) : std::nullopt;
    case Op::select: return in[1].is(0) && in[2].is(0) ? std::optional(in[1]) : std::nullopt;
    default: return std::nullopt;
  }
}

}  // namespace

Expression::Expression(Node node) {
  for (const Expression& operand : node.operands)
    node.variables.insert(operand->variables.begin(), operand->variables.end());
  node_ = std::make_shared<const Node>(std::move(node));
}

Expression Expression::of(const ir::Value& value) {
  return Expression(Node{.op = Op::value, .type = static_cast<Type>(value.type()), .value = value});
}

Expression Expression::variable(const std::string& name, Type type) {
  return Expression(Node{.op = Op::variable, .type = type, .name = name, .variables = {name}});
}

Expression Expression::load(const std::string& tensor, Type type, const Operands& indices) {
  Node node{.op = Op::load, .type = type, .name = tensor};
  for (const Expression& index : indices) {
    if (index->type == Type::real) refuse("an index is a float here; it must be an integer");
    node.operands.push_back(index.as(Type::integer));
  }
  return Expression(std::move(node));
}

Expression Expression::make(Op op, Operands operands) {
  if (divides_positions(op, operands)) return make(op, {operands[0], operands[1].as(Type::integer)}).as(Type::wide);
  const Type type = operand_type(op, operands);
  for (std::size_t n = 0; n < operands.size(); ++n)
    operands[n] = operands[n].as(op == Op::select && n == 0 ? Type::boolean : type);
  if (op == Op::truncate)
    return type == Type::real ? Expression(Node{.op = op, .type = Type::integer, .operands = operands}) : operands[0];
  if (op == Op::negate && operands[0]->op == Op::value && operands[0]->value.is_constant()) return -operands[0]->value;
  if (const std::optional<Expression> constant = exact_constant(op, operands)) return *constant;
  if (const std::optional<Expression> simpler = folded(op, operands)) return *simpler;
  const bool compares = op == Op::less || op == Op::less_equal || op == Op::equal;
  return Expression(Node{.op = op, .type = compares ? Type::boolean : type, .operands = std::move(operands)});
}

const Expression& Expression::operator[](std::size_t operand) const { return node_->operands.at(operand); }

Expression Expression::as(Type type) const {
  if (type == node_->type) return *this;
  if (type == Type::boolean) return !(*this == 0);
  ensure(node_->type != Type::real, "only Op::truncate makes an integer of a float");
  if (is_whole_constant(*this)) return converted(node_->value, type);
  return Expression(Node{.op = Op::convert, .type = type, .operands = {*this}});
}

bool Expression::uses(const std::string& variable) const { return node_->variables.contains(variable); }

bool Expression::is(int constant) const {
  return node_->op == Op::value &&
         node_->value.is(node_->type == Type::real ? ir::to_word(static_cast<float>(constant)) : constant);
}

std::vector<Expression> parts_of(const Expression& expression) {
  std::set<const Node*> seen;
  Operands parts;
  const std::function<void(const Expression&)> visit = [&](const Expression& part) {
    if (!seen.insert(part.node()).second) return;
    std::ranges::for_each(part->operands, visit);
    parts.push_back(part);
  };
  visit(expression);
  return parts;
}

std::vector<Expression> loads_in(const Expression& expression) {
  Operands loads = parts_of(expression);
  std::erase_if(loads, [](const Expression& part) { return part->op != Op::load; });
  return loads;
}

}  // namespace attnjit::expr
