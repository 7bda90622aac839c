// The online softmax.
//
// Each query's weights are exponentials relative to a reference score. Any reference gives the same result, as long
// as nothing overflows, so it follows the maximum lazily: only when a weight would get too large. In the usual step a
// score costs a max, an fma, an exp2 and an add, and no lane talks to another except for one vote.
//
// In bf16, weights and sums have the range of float32, so the reference need not follow at all. A step then costs no
// max and no vote, but the caller must ask at the end whether anything has overflowed.
#pragma once

#include <vector>

#include "attention/score_function.hpp"

namespace attnjit::attention {

/// What earlier sums must be multiplied by, now that the references have moved.
struct Correction {
  Value needed;
  std::vector<Variable> factors;

  void apply(const tile::RegisterTile& output, tile::Axis query_axis) const;
};

/// A finished softmax, for each query that the lane has a share of.
struct Normaliser {
  /// 1 / sum, or 0 for a query that saw no key.
  Value inverse_sum;
  Value lse;
};

class OnlineSoftmax {
 public:
  /// One query's reference as a logit, and this lane's part of its sum.
  struct Total {
    Value reference;
    Value sum;
  };

  /// Every block's scores arrive in `scores`.
  OnlineSoftmax(const tile::RegisterTile& scores, tile::Axis query_axis, const ScoreFunction& function, DType weights);

  /// Call it first if `stretch` will be called. That takes a register.
  void allow_stretching() { log2_factor_.emplace(*builder_, ir::Type::f32); }
  /// Makes the logits this many times larger than the score function says, until it is called again. `times` is
  /// positive.
  void stretch(const Value& times) const;

  /// Forgets all earlier blocks.
  void reset() const;

  /// Finds each lane's largest scores. Call it again if they change.
  void measure() const;

  // Each block then calls one of these two, then `exponentiate`. `start` is a cheaper `reset` and `follow`.
  void start() const;
  Correction follow() const;
  /// Measures and follows only if `wanted`, or while some query lacks a reference of ordinary size.
  Correction follow_if(const Value& wanted) const;

  /// Turns the scores into weights, and adds them to the sums.
  void exponentiate() const;

  /// A snapshot, so that the next tile can start before this one is finished.
  std::vector<Total> totals() const;
  Normaliser finish(const Total& total) const;
  /// For the whole warp: whether references that didn't follow have spoilt its sums or its `output`.
  Value has_overflowed(const std::vector<Total>& totals, const tile::RegisterTile& output) const;

 private:
  struct Query {
    tile::Line scores;
    Variable peak;
    /// -inf until a key is seen.
    Variable reference;
    /// Added to `score · log2_factor` to get the weight's exponent. Set anew for each block, to save a register.
    Variable bias;
    Variable sum;
  };

  Value log2_factor() const { return log2_factor_ ? log2_factor_->get() : function_.log2_factor(); }
  Value folded_bias(const Query& query) const;
  void choose_biases() const;
  Correction no_correction() const;
  /// Sets the correction's factors, and says whether it is needed.
  Value move_references(const Correction& correction) const;

  ir::Builder* builder_;
  tile::RegisterTile scores_;
  tile::Axis axis_;
  const ScoreFunction& function_;
  /// Unset unless stretching is allowed.
  std::optional<Variable> log2_factor_;
  /// The exponent of the reference's own weight, and the largest of any.
  float offset_;
  float largest_exponent_;
  std::vector<Query> queries_;
  /// Some query of the warp has a reference that can't be folded into its bias.
  Variable careful_;
};

}  // namespace attnjit::attention
