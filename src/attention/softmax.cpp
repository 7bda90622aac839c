#include "attention/softmax.hpp"

#include <cmath>
#include <numbers>

#include "support/arithmetic.hpp"
#include "support/error.hpp"
#include "support/number_formats.hpp"

namespace attnjit::attention {
namespace {

// Weights stay under 2⁸, far inside the range of f16. In fp8 they stay just under its largest number, and start high so
// that few underflow.
float largest_exponent(DType weights) { return is_fp8(weights) ? std::log2(Fp8Format(weights).largest) - 0.01F : 8; }
constexpr float fp8_offset = 6;

// A bias is rounded, and its error goes into the exponents. Up to here that is at most 2⁻¹⁵; for huge scores it would
// overflow them.
constexpr float largest_bias = 1024;

// The first sum is too small to overflow any output that following would have kept finite. The second leaves room for
// adding the lanes' sums and inverting the result.
constexpr float harmless_sum = 0x1p8F;
constexpr float largest_sum = 0x1p100F;

// Subtracting it from -inf gives -inf, never NaN.
Value finite(const Value& reference) { return select(reference == -infinity, 0.0F, reference); }

}  // namespace

void Correction::apply(const tile::RegisterTile& output, tile::Axis query_axis) const {
  ir::Builder& builder = *output.team().builder;
  builder.when(needed, [&] {
    builder.comment("Rescale the output");
    const std::vector<tile::Line> lines = output.lines(query_axis);
    for (std::size_t n = 0; n < lines.size(); ++n) lines[n].update([&](const Value& sum) { return sum * factors[n]; });
  });
}

OnlineSoftmax::OnlineSoftmax(const tile::RegisterTile& scores, tile::Axis query_axis, const ScoreFunction& function,
                             DType weights)
    : builder_(scores.team().builder),
      scores_(scores),
      axis_(query_axis),
      function_(function),
      offset_(is_fp8(weights) ? fp8_offset : 0),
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
  for (const Query& query : queries_) query.peak.set(query.scores.reduce(ir::max));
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
  Correction correction;
  for (std::size_t n = 0; n < queries_.size(); ++n) correction.factors.emplace_back(*builder_, Value(1.0F));
  return correction;
}

Correction OnlineSoftmax::follow() const {
  Correction correction = no_correction();
  correction.needed = move_references(correction);
  return correction;
}

Correction OnlineSoftmax::follow_if(const Value& wanted) const {
  Correction correction = no_correction();
  const Variable needed(*builder_, Value(false));
  builder_->when(wanted | careful_, [&] {
    measure();
    needed.set(move_references(correction));
  });
  correction.needed = needed;
  return correction;
}

Value OnlineSoftmax::move_references(const Correction& correction) const {
  builder_->comment("Softmax: would a weight grow too large?");
  Value too_large = careful_;
  for (const Query& query : queries_) {
    query.bias.set(folded_bias(query));
    too_large = too_large | (fma(query.peak, log2_factor(), query.bias) > largest_exponent_);
  }
  const Value needed = builder_->any(too_large);
  builder_->when(needed, [&] {
    builder_->comment("Softmax: move the references");
    for (std::size_t n = 0; n < queries_.size(); ++n) {
      const Query& query = queries_[n];
      const Value reference = max(query.reference, scores_.across_lanes(axis_, query.peak, ir::max));
      correction.factors[n].set(exp2((query.reference - finite(reference)) * log2_factor()));
      query.sum.set(query.sum * correction.factors[n]);
      query.reference.set(reference);
    }
    choose_biases();
  });
  return needed;
}

Value OnlineSoftmax::folded_bias(const Query& query) const {
  return offset_ == 0 ? query.reference * -log2_factor() : fma(query.reference, -log2_factor(), offset_);
}

// A reference that is huge or missing is subtracted from the scores instead, which is exact. That has to happen at
// every step, so `careful_` keeps the warp coming here.
void OnlineSoftmax::choose_biases() const {
  std::vector<Value> folds;
  Value all_fold = true;
  for (const Query& query : queries_) {
    const Value bias = folded_bias(query);
    folds.push_back(abs(bias) <= largest_bias);
    all_fold = all_fold & folds.back();
    query.bias.set(select(folds.back(), bias, offset_));
  }
  careful_.set(builder_->any(!all_fold));
  builder_->when(careful_, [&] {
    for (std::size_t n = 0; n < queries_.size(); ++n) {
      const Value shift = select(folds[n], 0.0F, finite(queries_[n].reference));
      queries_[n].scores.update([&](const Value& score) { return score - shift; });
    }
  });
}

void OnlineSoftmax::exponentiate() const {
  builder_->comment("Softmax: weights and their sums");
  for (const Query& query : queries_) {
    query.scores.update([&](const Value& score) { return exp2(fma(score, log2_factor(), query.bias)); });
    query.sum.set(query.sum + query.scores.reduce(ir::add));
  }
}

std::vector<OnlineSoftmax::Total> OnlineSoftmax::totals() const {
  std::vector<Total> result;
  result.reserve(queries_.size());
  const Value factor = log2_factor_ ? log2_factor() * std::numbers::ln2_v<float> : function_.factor();
  for (const Query& query : queries_) result.push_back({query.reference * factor, query.sum});
  return result;
}

Value OnlineSoftmax::has_overflowed(const std::vector<Total>& totals, const tile::RegisterTile& output) const {
  builder_->comment("Softmax: has anything overflowed?");
  Value sum = totals[0].sum;
  for (std::size_t n = 1; n < totals.size(); ++n) sum = sum + totals[n].sum;
  const Variable overflowed(*builder_, Value(false));
  builder_->when(builder_->any(!(sum <= harmless_sum)), [&] {
    Value finite = sum <= largest_sum;
    for (const tile::Line& line : output.lines(axis_)) finite = finite & (abs(line.reduce(ir::add)) < infinity);
    overflowed.set(builder_->any(!finite));
  });
  return overflowed;
}

Normaliser OnlineSoftmax::finish(const Total& total) const {
  const Value sum = scores_.across_lanes(axis_, total.sum, ir::add);
  return {.inverse_sum = select(sum == 0, 0.0F, reciprocal(sum)),
          .lse = fma(offset_ == 0 ? log2(sum) : log2(sum) - offset_, std::numbers::ln2_v<float>, total.reference)};
}

}  // namespace attnjit::attention
