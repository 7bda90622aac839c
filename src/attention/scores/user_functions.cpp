#include "attention/scores/user_functions.hpp"

#include <algorithm>

#include "expr/derivative.hpp"
#include "expr/parse.hpp"
#include "expr/solve.hpp"

namespace attnjit::attention {
namespace {

Expression parse(const Variant& variant, const std::string& text, const std::optional<Expression>& score) {
  expr::Vocabulary vocabulary{score ? "the score function" : "the mask function", score, variant.indexed};
  for (const auto& [name, tensor] : variant.indexed)
    vocabulary.aliases.emplace(name, name_of(FunctionTensor{vocabulary.aliases.size()}));
  return expr::parse(text, vocabulary);
}

bool varies_along(const Expression& expression, Side side) {
  return side == Side::keys ? expression.uses("kv") : expression.uses("q") || expression.uses("row");
}

bool reads_by_position(const Expression& expression) {
  return std::ranges::any_of(loads_in(expression), [](const Expression& load) {
    return varies_along(load, Side::queries) || varies_along(load, Side::keys);
  });
}

// Returns whether `solve` finds exactly the interval of keys that each query sees, and the interval of queries that see
// each key.
bool is_solvable(const Expression& mask) {
  const auto zero = [](const expr::Node& load, const std::vector<Value>&) {
    return std::array<Value, 4>{false, 0, std::int64_t{0}, 0.0F}.at(static_cast<int>(load.type));
  };
  return !reads_by_position(mask) && std::ranges::all_of(std::array{"q", "kv"}, [&](const char* unknown) {
    expr::RangeAnalysis analysis({{{"b", 0}, {"h", 0}, {"q", 0}, {"kv", 0}}, zero}, {{unknown, {}}});
    return solve(mask, unknown, analysis).rest.is(1);
  });
}

}  // namespace

Expression user_score(const Variant& variant, const Expression& score) {
  return variant.score_function.empty() ? score : parse(variant, variant.score_function, score);
}

Expression user_mask(const Variant& variant) {
  const Expression function =
      variant.mask_function.empty() ? Expression(true) : parse(variant, variant.mask_function, std::nullopt);
  return variant.has(TensorId::mask) ? function && Terms().element(variant, TensorId::mask, expr::Type::boolean)
                                     : function;
}

std::vector<Expression> one_sided_terms(const Expression& mask, Side side) {
  constexpr std::size_t most_terms = 8;
  std::vector<Expression> terms;
  std::set<const expr::Node*> seen;
  const std::function<void(const Expression&)> visit = [&](const Expression& part) {
    if (!seen.insert(part.node()).second) return;
    // Range analysis looks neither into floats nor into a load's indices, so bounds on terms within those would be of
    // no use.
    if (terms.size() == most_terms || part->type == expr::Type::real || !reads_by_position(part)) return;
    if (!varies_along(part, other(side))) return terms.push_back(part);
    if (part->op != expr::Op::load) std::ranges::for_each(part->operands, visit);
  };
  visit(mask);
  return terms;
}

Value mask_head_step(ir::ProgramBuilder& program, const Variant& variant) {
  Value differs = variant.traits.mask_by_head;
  for (const TensorId tensor : {TensorId::mask, TensorId::block_mask}) {
    if (variant.has(tensor)) differs = differs | (TensorArguments(program, tensor).shape[1] > 1);
  }
  return select(differs, 1, 0);
}

Traits traits_of(const Variant& variant) {
  const Terms terms;
  const Expression score = user_score(variant, terms.dot);
  const Expression mask = user_mask(variant);
  const bool by_head = !variant.mask_function.empty() && parse(variant, variant.mask_function, std::nullopt).uses("h");
  const bool is_irregular =
      !is_solvable(mask) || variant.has(TensorId::block_mask) || (by_head && variant.pass == Pass::backward);
  return {.nonlinear = variant.softcap || !factorise(derivative(score, terms.dot)).varying.is(1),
          .gathers = reads_by_position(score) || reads_by_position(mask),
          .listed = is_irregular && !variant.has_chosen_keys(),
          .mask_by_head = by_head};
}

}  // namespace attnjit::attention
