#include "attention/backward/common/score_gradient.hpp"

#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

void shift_coarse_rows(const ScoreBlock& scores, const ScoreFunction& function, const BlockStatistics& statistics) {
  scores.tile.team().builder->comment("Subtract the large log-sums exactly");
  const std::vector<Value> lses = statistics.read(&Statistics::lse);
  const std::vector<Value> residuals = statistics.read(&Statistics::residual);
  const std::vector<tile::Line> lines = scores.tile.lines(scores.query_axis);
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Statistics row{.bias = {}, .delta = {}, .lse = lses[n], .residual = residuals[n]};
    lines[n].update(
        [&](const Value& score) { return row.shift(score, function.factor()) * function.inverse_factor(); });
  }
}

void exponentiate(const ScoreBlock& scores, const ScoreFunction& function, const BlockStatistics& statistics) {
  scores.tile.team().builder->comment("P = exp(S - lse)");
  scores.tile.combine(
      scores.tile.spread(scores.query_axis, statistics.read(&Statistics::bias)),
      [&](const Value& score, const Value& bias) { return exp2(fma(score, function.log2_factor(), bias)); });
}

void drop_out(const tile::RegisterTile& result, const ScoreBlock& weights, const Dropout& dropout) {
  const ScoreBlock copy = weights.with_tile({weights.tile.team(), weights.tile.layout()});
  copy.tile.assign(weights.tile);
  copy.keep(dropout.kept(weights), 0);
  result.assign_factor(copy.tile);
}

// The score function's derivatives at each score, with respect to q·k and to the tensors that it reads.
struct Slopes {
  struct OfTensor {
    std::size_t score;
    Value address;
    Value slope;
  };

  std::vector<Value> of_scores;
  std::vector<OfTensor> of_tensors;
};

Slopes apply_with_slopes(const ScoreBlock& scores, const ScoreFunction& function,
                         const std::optional<TensorTerms>& tensors) {
  const auto tensor_slopes = function.tensor_slopes();
  Slopes slopes;
  function.apply(scores, [&](expr::Evaluator& evaluate) {
    for (const auto& [load, slope] : tensor_slopes) {
      if (!tensors) break;
      slopes.of_tensors.push_back({slopes.of_scores.size(),
                                   tensors->address(tensor_named(load->name), evaluate.operands(load)),
                                   evaluate(slope)});
    }
    slopes.of_scores.push_back(evaluate(function.varying_slope()));
  });
  return slopes;
}

void add_tensor_terms(const TensorTerms& tensors, const Slopes& slopes, const tile::RegisterTile& weights,
                      const std::vector<Value>& visible) {
  std::vector<std::pair<Value, Value>> terms;
  terms.reserve(slopes.of_tensors.size());
  for (const auto& [n, address, slope] : slopes.of_tensors) {
    terms.emplace_back(address,
                       select(visible[n], weights.registers()[n] * tensors.differences.registers()[n] * slope, 0.0F));
  }
  tensors.add(terms);
}

}  // namespace

BlockStatistics in_registers(ir::Builder& builder, std::vector<Statistics> rows) {
  Value coarse = false;
  for (const Statistics& row : rows) coarse = coarse | (row.lse != 0);
  return {.any_coarse_or = [any = builder.any(coarse)](const Value& other) { return any | other; },
          .read =
              [rows = std::move(rows)](Statistics::Field field) {
                std::vector<Value> values;
                values.reserve(rows.size());
                for (const Statistics& row : rows) values.push_back(row.*field);
                return values;
              }};
}

tile::RegisterTile recompute_weights(const ScoreBlock& scores, const Features& features, DType dtype,
                                     const BlockStatistics& statistics, const std::optional<TensorTerms>& tensors) {
  const ScoreFunction& function = features.score_function;
  const bool varies = !function.is_linear();
  ir::Builder& builder = *scores.tile.team().builder;
  const Value rare = statistics.any_coarse_or(features.visibility.may_hide(scores));
  tile::RegisterTile dropped(scores.tile.team(), scores.tile.layout(), dtype);
  if (!varies && !tensors) {
    function.apply(scores);
    // Masking and coarse rows are both rare, so they share one branch, and the usual block passes only that.
    builder.when(rare, [&] {
      scores.keep(features.visibility.visible(scores), -infinity);
      builder.when(statistics.any_coarse_or(false), [&] { shift_coarse_rows(scores, function, statistics); });
    });
    exponentiate(scores, function, statistics);
    if (!features.dropout.is_on()) return scores.tile;
    drop_out(dropped, scores, features.dropout);
    return dropped;
  }

  // The slopes would not fit the registers if they had to be kept across a branch, so each arm of the branch does all
  // the work.
  const auto weigh = [&](const std::vector<Value>& visible, bool shifts) {
    Slopes slopes = apply_with_slopes(scores, function, tensors);
    // The slope of a hidden score may be NaN, which a weight of zero would not cancel.
    for (std::size_t n = 0; n < slopes.of_scores.size(); ++n)
      slopes.of_scores[n] = select(visible[n], slopes.of_scores[n], 0.0F);
    scores.keep(visible, -infinity);
    if (shifts) shift_coarse_rows(scores, function, statistics);
    exponentiate(scores, function, statistics);
    drop_out(dropped, scores, features.dropout);
    if (tensors) add_tensor_terms(*tensors, slopes, scores.tile, visible);
    if (varies) scores.tile.combine(slopes.of_scores, std::multiplies{});
  };
  builder.when(
      rare, [&] { weigh(features.visibility.visible(scores), true); },
      [&] { weigh(std::vector<Value>(scores.tile.registers().size(), true), false); });
  return dropped;
}

void to_differences(const ScoreBlock& gradients, const Dropout& dropout, const std::vector<Value>& deltas) {
  gradients.tile.team().builder->comment("dS = P (dP - delta)");
  if (dropout.is_on()) gradients.keep(dropout.kept(gradients), 0);
  gradients.tile.combine(gradients.tile.spread(gradients.query_axis, deltas),
                         [&](const Value& gradient, const Value& delta) {
                           return dropout.is_on() ? fma(gradient, dropout.scale(), -delta) : gradient - delta;
                         });
}

}  // namespace attnjit::attention
