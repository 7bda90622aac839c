// The variables that score and mask expressions are made of, and their values in a kernel.
#pragma once

#include "attention/scores/scores.hpp"
#include "expr/evaluate.hpp"

namespace attnjit::attention {

using expr::Expression;

inline Expression load_from(TensorId tensor, expr::Type type, const std::vector<Expression>& indices) {
  return Expression::load(std::string(name_of(tensor)), type, indices);
}

struct Terms {
  static Expression integer(const char* name) { return Expression::variable(name, expr::Type::integer); }

  /// The product q·k, before any scale.
  Expression dot = Expression::variable("dot", expr::Type::real);
  Expression b = integer("b");
  Expression h = integer("h");
  /// `q` is a query's position among the keys, and `row` is its index among the sequence's queries.
  Expression q = integer("q");
  Expression row = integer("row");
  Expression kv = integer("kv");
  /// The numbers of queries and of keys that the sequence has.
  Expression queries = integer("queries");
  Expression keys = integer("keys");

  /// Returns the element of the bias or of the mask tensor that belongs to a score.
  Expression element(const Variant& variant, TensorId tensor, expr::Type type) const {
    return load_from(tensor, type, {b, h, variant.tensors.at(tensor).one_row ? 0 : row, kv});
  }
};

inline expr::Variables variables_of(const Head& head) {
  return {{"b", head.sequence.batch},
          {"h", head.index},
          {"queries", head.sequence.queries.count},
          {"keys", head.sequence.keys.count}};
}

inline expr::Variables variables_of(const Head& head, const Position& at) {
  expr::Variables variables = variables_of(head);
  variables.insert({{"q", at.query + head.sequence.diagonal}, {"row", at.query}, {"kv", at.key}});
  return variables;
}

}  // namespace attnjit::attention
