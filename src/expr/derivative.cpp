#include "expr/derivative.hpp"

#include <algorithm>
#include <map>

namespace attnjit::expr {
namespace {

class Differentiator {
 public:
  explicit Differentiator(const Expression& input) : input_(input) {}

  Expression operator()(const Expression& f) {
    if (const auto found = known_.find(f.node()); found != known_.end()) return found->second;
    return known_.emplace(f.node(), compute(f)).first->second;
  }

 private:
  Expression compute(const Expression& f) {
    if (f.node() == input_.node() || (f->op == Op::variable && input_->op == Op::variable && f->name == input_->name))
      return 1.0F;
    if (f->type != Type::real) return 0.0F;
    const auto d = [&](int operand) { return (*this)(f[operand]); };
    switch (f->op) {
      case Op::negate: return -d(0);
      case Op::abs: return select(f[0] < 0, -d(0), d(0));
      case Op::exp: return f * d(0);
      case Op::log: return d(0) / f[0];
      case Op::tanh: return (1 - f * f) * d(0);
      case Op::sigmoid: return (f - f * f) * d(0);
      case Op::sqrt: return d(0) / (2 * f);
      case Op::add: return d(0) + d(1);
      case Op::subtract: return d(0) - d(1);
      case Op::multiply: return d(0) * f[1] + f[0] * d(1);
      case Op::divide: return (d(0) - f * d(1)) / f[1];
      case Op::min: return select(f[0] <= f[1], d(0), d(1));
      case Op::max: return select(f[1] <= f[0], d(0), d(1));
      case Op::select: return select(f[0], d(1), d(2));
      default: return 0.0F;
    }
  }

  Expression input_;
  std::map<const Node*, Expression> known_;
};

}  // namespace

Expression derivative(const Expression& function, const Expression& input) { return Differentiator(input)(function); }

Factors factorise(const Expression& product) {
  std::map<const Node*, Factors> known;
  std::set<const Node*> varying;
  for (const Expression& part : parts_of(product)) {
    const auto varies = [&](const Expression& operand) { return varying.contains(operand.node()); };
    Factors factors{.uniform = part};
    if (part->op == Op::variable || part->op == Op::load || std::ranges::any_of(part->operands, varies)) {
      varying.insert(part.node());
      factors = {.varying = part};
    }
    if (varies(part) && part->op == Op::multiply) {
      const Factors& left = known.at(part[0].node());
      const Factors& right = known.at(part[1].node());
      factors = {left.uniform * right.uniform, left.varying * right.varying};
    }
    known.emplace(part.node(), factors);
  }
  return known.at(product.node());
}

}  // namespace attnjit::expr
