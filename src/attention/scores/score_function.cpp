#include "attention/scores/score_function.hpp"

#include <numbers>

#include "attention/scores/user_functions.hpp"
#include "tile/copy/shared_copy.hpp"

namespace attnjit::attention {
namespace {

// Reads a block's bias from shared memory, and returns a float for each register of the scores.
std::vector<Value> read_staged(const ScoreBlock& scores, const tile::SharedTile& staged) {
  const tile::RegisterTile part(scores.tile.team(), scores.tile.layout(), staged.dtype());
  load(part, scores.query_axis == tile::Axis::row ? staged : staged.transposed());
  return convert(part, DType::f32).values();
}

}  // namespace

ScoreFunction::ScoreFunction(const KernelContext& context) : context_(context) {
  const Variant& variant = context.variant;
  ir::Builder& builder = context.builder;
  const Value scale = variant.has(TensorId::scale) ? Lookup(context)(TensorId::scale, {})
                                                   : context.number(name_of(TensorId::scale), ir::Type::f32);

  // `factor` is the last multiplication of a score, as a value of the recipe. It is left to the softmax, which has to
  // multiply by log2(e) anyway.
  Value factor = 1.0F;
  if (variant.softcap) {
    factor = context.program.input("softcap", ir::Type::f32);
    score_ = tanh(score_ * Expression(scale * builder.parameter("inverse_softcap", reciprocal(factor))));
  } else if (variant.ordinary_scale) {
    factor = context.program.input(std::string(name_of(TensorId::scale)), ir::Type::f32);
  } else {
    score_ = score_ * scale;
  }
  // A bias or a user's function needs the true logit, so the factor is applied here. Dividing the bias by the factor
  // instead would make a very low bias overflow.
  if (variant.has(TensorId::bias) || !variant.score_function.empty())
    score_ = score_ * builder.parameter("early_factor", std::exchange(factor, 1.0F));
  const Expression argument = score_;
  score_ = user_score(variant, argument);
  inverse_factor_ = builder.parameter("inverse_factor", reciprocal(factor));
  if (variant.has(TensorId::alibi_slopes)) {
    const Expression slope = load_from(TensorId::alibi_slopes, expr::Type::real, {terms_.b, terms_.h});
    score_ = score_ - slope * inverse_factor_ * abs(terms_.q - terms_.kv);
  }
  if (variant.has(TensorId::bias)) score_ = score_ + terms_.element(variant, TensorId::bias, expr::Type::real);

  factor_ = builder.parameter("factor", factor);
  log2_factor_ = builder.parameter("log2_factor", factor * std::numbers::log2e_v<float>);
  const expr::Factors of_user = factorise(derivative(score_, argument));
  if (of_user.varying.is(1)) {
    slope_ = factorise(derivative(score_, terms_.dot) * factor_);
  } else {
    // The varying slope is part of dS, which is rounded to the inputs' type. A user's constant may cancel a huge or
    // tiny rest, so it stays with that rest, which alone could leave the range of f16.
    slope_ = factorise(derivative(argument, terms_.dot) * factor_);
    slope_.varying = slope_.varying * of_user.varying * of_user.uniform;
  }
}

void ScoreFunction::apply(const ScoreBlock& scores, const std::function<void(expr::Evaluator&)>& also) const {
  if (is_plain()) return;
  context_.builder.comment("The score function");
  const std::vector<Value> staged = scores.bias ? read_staged(scores, *scores.bias) : std::vector<Value>();
  const std::vector<Position> positions = scores.positions();
  const std::vector<Head> heads = scores.heads();
  Lookup lookup(context_);
  for (std::size_t n = 0; n < positions.size(); ++n) {
    const Variable& score = scores.tile.registers()[n];
    expr::Variables variables = variables_of(heads[n], positions[n]);
    variables.emplace(terms_.dot->name, score);
    expr::Evaluator evaluate(std::move(variables), [&](const expr::Node& load, const std::vector<Value>& indices) {
      return scores.bias && load.name == name_of(TensorId::bias) ? staged[n] : lookup(load, indices);
    });
    const Value result = evaluate(score_);
    if (also) also(evaluate);
    score.set(result);
  }
}

Value ScoreFunction::uniform_slope() const { return expr::Evaluator({}, {})(slope_.uniform); }

std::vector<std::pair<Expression, Expression>> ScoreFunction::tensor_slopes() const {
  std::vector<std::pair<Expression, Expression>> slopes;
  for (const Expression& load : loads_in(score_)) {
    if (context_.variant.has_gradient_of(tensor_named(load->name)))
      slopes.emplace_back(load, derivative(score_, load) * factor_);
  }
  return slopes;
}

}  // namespace attnjit::attention
