// What score and mask expressions are made of, and its values in a kernel.
#pragma once

#include "attention/scores/scores.hpp"
#include "expr/evaluate.hpp"

namespace attnjit::attention {

using expr::Expression;

inline Expression load_from(TensorId tensor, expr::Type type, std::vector<Expression> indices) {
  return Expression::load(std::string(name_of(tensor)), type, std::move(indices));
}

struct Terms {
  static Expression integer(const char* name) { return Expression::variable(name, expr::Type::integer); }

  /// q·k, before any scale.
  Expression dot = Expression::variable("dot", expr::Type::real);
  Expression b = integer("b");
  Expression h = integer("h");
  /// A query's position, and its row.
  Expression q = integer("q");
  Expression row = integer("row");
  Expression kv = integer("kv");
  /// How many the sequence has.
  Expression queries = integer("queries");
  Expression keys = integer("keys");

  /// The bias's or the mask tensor's element for a score.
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
