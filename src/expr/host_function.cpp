#include "attnjit/host_function.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "expr/evaluate.hpp"
#include "expr/parse.hpp"

namespace attnjit {
namespace {

using expr::Op;

double number_of(const ir::Value& constant) {
  const ir::Word bits = constant.operand().bits;
  return constant.type() == ir::Type::f32 ? ir::to_float(bits) : static_cast<double>(bits);
}

// Computes an operator in doubles. It returns nothing for the operators that need integer arithmetic, such as shifts
// and the division of integers.
std::optional<double> operate(Op op, bool real, double a, double b) {
  switch (op) {
    case Op::convert: return a;
    case Op::truncate: return std::isnan(a) ? 0 : std::trunc(std::clamp<double>(a, -expr::far, expr::far));
    case Op::negate: return -a;
    case Op::abs: return std::abs(a);
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::tanh: return std::tanh(a);
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::sqrt: return std::sqrt(a);
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return real ? std::optional(a * b) : std::nullopt;
    case Op::divide: return real ? std::optional(a / b) : std::nullopt;
    case Op::min: return std::fmin(a, b);
    case Op::max: return std::fmax(a, b);
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::equal: return a == b;
    case Op::logical_not: return a == 0;
    case Op::logical_and: return a != 0 && b != 0;
    case Op::logical_or: return a != 0 || b != 0;
    default: return std::nullopt;
  }
}

std::int64_t whole(double number) {
  constexpr double largest = 0x1p63 - 0x1p10;
  return static_cast<std::int64_t>(std::clamp(number, -0x1p63, largest));
}

int wrapped(double number) { return static_cast<int>(whole(number)); }

constexpr std::size_t most_operands = 4;

double evaluate(const expr::Node& node, const std::array<double, most_operands>& in, const HostFunction::Point& point,
                const HostFunction::Read& read) {
  if (node.op == Op::value) return number_of(node.value);
  if (node.op == Op::variable) {
    const std::array<double, 5> values{point.score, 1.0 * point.b, 1.0 * point.h, 1.0 * point.q, 1.0 * point.kv};
    return values.at(std::string_view("sbhqk").find(node.name[0]));
  }
  if (node.op == Op::select) return in[0] != 0 ? in[1] : in[2];
  if (node.op == Op::load) {
    const std::array indices{wrapped(in[0]), wrapped(in[1]), wrapped(in[2]), wrapped(in[3])};
    return read(node.name, std::span(indices).first(node.operands.size()));
  }
  if (node.op == Op::convert && node.type == expr::Type::integer)
    return std::clamp<double>(in[0], -expr::far, expr::far);
  if (const std::optional<double> result = operate(node.op, node.type == expr::Type::real, in[0], in[1]))
    return *result;
  if (node.type == expr::Type::wide) return number_of(expr::operate(node.op, {whole(in[0]), whole(in[1])}));
  return number_of(expr::operate(node.op, {wrapped(in[0]), wrapped(in[1])}));
}

}  // namespace

// A step is a node, with the numbers of the earlier steps that give its operands.
struct HostFunction::Step {
  expr::Expression part;
  std::array<std::size_t, most_operands> operands{};
};

HostFunction::HostFunction(std::string_view text, const IndexedClasses& tensors) {
  const expr::Vocabulary vocabulary{"the function", expr::Expression::variable("score", expr::Type::real), tensors};
  std::vector<Step> steps;
  std::map<const expr::Node*, std::size_t> numbers;
  for (const expr::Expression& part : parts_of(expr::parse(text, vocabulary))) {
    numbers[part.node()] = steps.size();
    std::ranges::transform(part->operands, steps.emplace_back(Step{part}).operands.begin(),
                           [&](const expr::Expression& operand) { return numbers.at(operand.node()); });
  }
  steps_ = std::make_shared<const std::vector<Step>>(std::move(steps));
}

double HostFunction::operator()(const Point& point, const Read& read) const {
  std::vector<double> values(steps_->size());
  auto result = values.begin();
  for (const auto& [part, at] : *steps_)
    *result++ = evaluate(*part.node(), {values[at[0]], values[at[1]], values[at[2]], values[at[3]]}, point, read);
  return values.back();
}

}  // namespace attnjit
