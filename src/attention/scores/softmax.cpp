#include "attention/scores/softmax.hpp"

#include <cmath>
#include <numbers>

#include "attention/scores/polynomial_exp.hpp"
#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "support/number_formats.hpp"

namespace attnjit::attention {
namespace {

// A reference moves once a weight would pass 2³. A key whose weight is less than that is too weak for its rounding to
// dominate the row's error. In fp8, the reference's own weight is the type's largest power of two, so that few weights
// underflow, and the reference moves once a weight would pass the type's largest value.
float largest_exponent(DType weights) { return is_fp8(weights) ? std::log2(Fp8Format(weights).largest) - 0.01F : 3; }
float own_exponent(DType weights) { return is_fp8(weights) ? std::floor(largest_exponent(weights)) : 0; }

// In fp8, a reference moves down to a block whose scores are all `far_below` powers of two below it. It stops where the
// row's sum would pass 2³², since lower weights can add nothing to such a sum.
constexpr float far_below = 8;
constexpr float largest_sum_exponent = 32;

// Folding a reference into a bias rounds it, and that error goes into the exponents. For a bias up to this size the
// error is at most 2⁻¹⁵; for huge scores it would make the weights overflow.
constexpr float largest_bias = 1024;

// Replaces a missing reference by 0, so that subtracting it from a score of -inf gives -inf and not NaN.
Value finite(const Value& reference) { return select(reference == -infinity, 0.0F, reference); }

Value inverse_by_branch(ir::Builder& builder, const Value& sum) {
  const Variable inverse(builder, reciprocal(sum));
  builder.when(builder.any(sum == 0), [&] { inverse.set(select(sum == 0, 0.0F, inverse)); });
  return inverse;
}

}  // namespace

OnlineSoftmax::OnlineSoftmax(const tile::RegisterTile& scores, tile::Axis query_axis, const ScoreFunction& function,
                             DType weights)
    : builder_(scores.team().builder),
      scores_(scores),
      axis_(query_axis),
      function_(function),
      narrow_(is_fp8(weights)),
      offset_(own_exponent(weights)),
      largest_exponent_(largest_exponent(weights)),
      careful_(*builder_, ir::Type::pred) {
  const auto number = [&] { return Variable(*builder_, ir::Type::f32); };
  for (const tile::Line& line : scores.lines(query_axis))
    queries_.push_back({line, number(), number(), number(), number()});
}

void OnlineSoftmax::stretch(const Value& times) const {
  if (!log2_factor_) internal_error("this softmax doesn't allow stretching");
  log2_factor_->set(function_.log2_factor() * times);
}

void OnlineSoftmax::reset() const {
  for (const Query& query : queries_) {
    query.reference.set(-infinity);
    query.sum.set(0.0F);
  }
  careful_.set(true);
}

void OnlineSoftmax::measure() const {
  const tile::RegisterTile measured = exponents_ ? tile::RegisterTile(scores_.team(), scores_.layout()) : scores_;
  if (exponents_) {
    const Value per_exponent = reciprocal(log2_factor());
    measured.assign(scores_);
    measured.combine(exponents_(),
                     [&](const Value& score, const Value& exponent) { return fma(exponent, per_exponent, score); });
  }
  const std::vector<tile::Line> lines = measured.lines(axis_);
  for (std::size_t n = 0; n < queries_.size(); ++n) queries_[n].peak.set(lines[n].reduce(ir::max));
}

void OnlineSoftmax::start() const {
  builder_->comment("Softmax: the first references");
  for (const Query& query : queries_) {
    query.reference.set(scores_.across_lanes(axis_, query.peak, ir::max));
    query.sum.set(0.0F);
  }
  choose_biases();
}

Correction OnlineSoftmax::no_correction() const {
  Correction correction{.needed = {*builder_, Value(false)}, .factors = {}, .descended = {*builder_, Value(false)}};
  for (std::size_t n = 0; n < queries_.size(); ++n) correction.factors.emplace_back(*builder_, Value(1.0F));
  return correction;
}

void OnlineSoftmax::follow(const Correction& correction, const Value& anyway) const {
  builder_->comment("Softmax: do the references suit this block?");
  Value unsuited = careful_;
  for (const Query& query : queries_) {
    query.bias.set(folded_bias(query));
    const Value exponent = fma(query.peak, log2_factor(), query.bias);
    unsuited = unsuited | (exponent > largest_exponent_) | (narrow_ ? exponent < offset_ - far_below : false);
  }
  const Value needed = anyway.is(1) ? anyway : anyway | builder_->any(unsuited);
  correction.needed.set(needed);
  builder_->when(needed, [&] {
    builder_->comment("Softmax: move the references");
    Value descended = false;
    for (std::size_t n = 0; n < queries_.size(); ++n) {
      const Query& query = queries_[n];
      const Value reference = next_reference(query);
      descended = descended | (reference < query.reference);
      correction.factors[n].set(exp2((query.reference - finite(reference)) * log2_factor()));
      query.sum.set(query.sum * correction.factors[n]);
      query.reference.set(reference);
    }
    if (narrow_) correction.descended.set(builder_->any(descended));
    choose_biases();
  });
}

Value OnlineSoftmax::starts_strongly() const {
  const std::vector<tile::Line> lines = scores_.columns(0, tile::square).lines(axis_);
  Value strong = false;
  for (std::size_t n = 0; n < lines.size(); ++n)
    strong = strong | (fma(lines[n].reduce(ir::max), log2_factor(), queries_[n].bias) > largest_exponent_);
  return builder_->any(strong);
}

Value OnlineSoftmax::next_reference(const Query& query) const {
  const Value peak = scores_.across_lanes(axis_, query.peak, ir::max);
  if (isolates_rows_) {
    const Value suits = (fma(peak, log2_factor(), query.bias) <= largest_exponent_) & (abs(query.bias) <= largest_bias);
    return select(suits, query.reference, max(query.reference, peak));
  }
  if (!narrow_) return max(query.reference, peak);
  const Value room = largest_sum_exponent - log2(scores_.across_lanes(axis_, query.sum, ir::add));
  const Value descent = min((query.reference - peak) * log2_factor(), room);
  // A huge reference never moves down, since its floats are too far apart to stop at the right place above the peak.
  const Value descends =
      (peak > -infinity) & (peak < query.reference) & (descent > far_below) & (abs(query.bias) <= largest_bias);
  return select(descends, max(peak, query.reference - room * reciprocal(log2_factor())), max(query.reference, peak));
}

Value OnlineSoftmax::folded_bias(const Query& query) const {
  return offset_ == 0 ? query.reference * -log2_factor() : fma(query.reference, -log2_factor(), offset_);
}

// Folds each query's reference into its bias. A reference that is huge or missing is subtracted from the scores
// instead, which is exact. That has to be done for every block, so `careful_` makes `follow` come here at each step.
void OnlineSoftmax::choose_biases() const {
  std::vector<Value> folds;
  Value all_fold = true;
  for (const Query& query : queries_) {
    const Value bias = folded_bias(query);
    folds.push_back(abs(bias) <= largest_bias);
    all_fold = all_fold & folds.back();
    query.bias.set(branches_ ? bias : select(folds.back(), bias, offset_));
  }
  careful_.set(builder_->any(!all_fold));
  builder_->when(careful_, [&] {
    for (std::size_t n = 0; n < queries_.size(); ++n) {
      if (branches_) queries_[n].bias.set(select(folds[n], queries_[n].bias, offset_));
      const Value shift = select(folds[n], 0.0F, finite(queries_[n].reference));
      queries_[n].scores.update([&](const Value& score) { return score - shift; });
    }
  });
}

OnlineSoftmax::Weights OnlineSoftmax::exponentiate(const tile::RegisterTile& into, const Pause& pause) const {
  builder_->comment("Softmax: weights and their sums");
  if (pause.early > 0) return exponentiate_in_order(into, pause);
  Weights weights{into, {}};
  const std::vector<tile::Line> lines = into.lines(axis_);
  const auto finish = [&](const tile::Line& line) {
    uses_polynomials_ ? exp2_on_both_units(line) : line.update([](const Value& exponent) { return exp2(exponent); });
    weights.sums.emplace_back(*builder_, line.reduce(ir::add));
  };
  for (std::size_t n = 0; n < lines.size(); ++n) {
    const Query& query = queries_[n];
    for (std::size_t at = 0; at < lines[n].elements.size(); ++at)
      lines[n].elements[at].set(fma(query.scores.elements[at], log2_factor(), query.bias));
    if (!pause.body) finish(lines[n]);
  }
  if (pause.body) {
    pause.body();
    std::ranges::for_each(lines, finish);
  }
  return weights;
}

// Each weight is added to its sum at once. With any other order, ptxas moves the early ones to after the pause.
OnlineSoftmax::Weights OnlineSoftmax::exponentiate_in_order(const tile::RegisterTile& into, const Pause& pause) const {
  const std::vector<tile::Line> lines = into.lines(axis_);
  const std::size_t count = lines[0].elements.size();
  std::vector<Value> sums(lines.size());
  for (std::size_t at = 0; at < count; ++at) {
    if (at == std::min(pause.early, count - 1)) pause.body();
    for (std::size_t n = 0; n < lines.size(); ++n) {
      const Value weight = exp2(fma(queries_[n].scores.elements[at], log2_factor(), queries_[n].bias));
      lines[n].elements[at].set(weight);
      sums[n] = at == 0 ? weight : sums[n] + weight;
    }
  }
  Weights weights{into, {}};
  for (const Value& sum : sums) weights.sums.emplace_back(*builder_, sum);
  return weights;
}

// Scores that all equal the reference have weights of 1 and must pass, so the limit is half as much again as their sum.
Value OnlineSoftmax::are_too_large(const Weights& weights) const {
  const float limit = 1.5F * static_cast<float>(queries_[0].scores.elements.size());
  Value too_large = false;
  for (const Variable& sum : weights.sums) too_large = too_large | (sum > limit);
  return builder_->any(too_large);
}

void OnlineSoftmax::add(const Weights& weights) const {
  for (std::size_t n = 0; n < queries_.size(); ++n) queries_[n].sum.set(queries_[n].sum + weights.sums[n]);
}

std::vector<OnlineSoftmax::Total> OnlineSoftmax::totals() const {
  std::vector<Total> result;
  result.reserve(queries_.size());
  const Value factor = log2_factor_ ? log2_factor() * std::numbers::ln2_v<float> : function_.factor();
  for (const Query& query : queries_) result.push_back({query.reference, factor, query.sum});
  return result;
}

Normaliser OnlineSoftmax::finish(const Total& total) const {
  const Value sum = scores_.across_lanes(axis_, total.sum, ir::add);
  const Value base = total.reference * total.factor;
  const Value lost = fma(total.reference, total.factor, -base);
  const Value rest = fma(offset_ == 0 ? log2(sum) : log2(sum) - offset_, std::numbers::ln2_v<float>, lost);
  const Value inverse = branches_ ? inverse_by_branch(*builder_, sum) : select(sum == 0, 0.0F, reciprocal(sum));
  return {.inverse_sum = inverse, .lse = {base, select(sum == 0, 0.0F, rest)}};
}

}  // namespace attnjit::attention
