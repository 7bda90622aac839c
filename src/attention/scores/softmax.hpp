// The online softmax.
//
// Each query's weights are exponentials relative to a reference score. Any reference gives the same result as long as
// nothing overflows, so it need not be the running maximum, and moves only when it has to. It does move to any key that
// stands far above it: that key's weight is then exactly 1, and loses nothing when it is rounded for P·V.
//
// In the usual step a score costs a max, an fma, an exp2 and an add, and the lanes exchange nothing but one vote. A
// schedule can also leave out the max, by trying the references that it has and judging the weights by their sums.
#pragma once

#include <vector>

#include "attention/scores/log_sum.hpp"
#include "attention/scores/score_function.hpp"

namespace attnjit::attention {

/// What earlier sums must be multiplied by, now that the references have moved.
struct Correction {
  Variable needed;
  /// The factor for each query that the lane has a share of.
  std::vector<Variable> factors;
  /// True if a reference has moved down, so that the coming weights are tiny beside the sums. References move down only
  /// with fp8.
  Variable descended;
};

/// A finished softmax, for each query that the lane has a share of.
struct Normaliser {
  /// The reciprocal of the sum of the weights, or 0 for a query that saw no key.
  Value inverse_sum;
  LogSum lse;
};

class OnlineSoftmax {
 public:
  /// One query's reference, the factor that makes it a logit, and this lane's part of its sum.
  struct Total {
    Value reference;
    Value factor;
    Value sum;
  };

  /// Some code to emit in the midst of making a block's weights.
  struct Pause {
    ir::Body body;
    /// How many weights a lane makes first, for each query. With none, all that is left for after the pause is the
    /// exponentials themselves and their sums.
    std::size_t early;
  };

  /// A block's weights, and this lane's part of each query's sum of them.
  struct Weights {
    tile::RegisterTile tile;
    std::vector<Variable> sums;
  };

  /// The softmax reads every block's scores from the registers of `scores`. `weights` is the type that the weights will
  /// be rounded to.
  OnlineSoftmax(const tile::RegisterTile& scores, tile::Axis query_axis, const ScoreFunction& function, DType weights);

  /// Must be called before any use of `stretch`. It costs a register, which is why it isn't always on.
  void allow_stretching() { log2_factor_.emplace(*builder_, ir::Type::f32); }
  /// Multiplies all logits by `times`, on top of the score function's factor, until it is called again. `times` must be
  /// positive.
  void stretch(const Value& times) const;

  /// Makes each reference move only when its own row needs that, so that no row's bits depend on the others in its
  /// warp. It can't be used with fp8 weights.
  void isolate_rows() { isolates_rows_ = true; }

  /// Makes a few of each row's exponentials polynomials, which relieves the special-function units.
  void use_polynomials() { uses_polynomials_ = true; }

  /// Puts the handling of huge and missing references behind branches, where it would otherwise be selections. A
  /// verifier of PTX can be told which way a branch goes, and can then prove the usual path.
  void branch_for_rare_cases() { branches_ = true; }

  /// Returns a base-2 logarithm for each register of the present block's scores.
  using Exponents = std::function<std::vector<Value>()>;
  /// Says that each weight will be multiplied by 2 to the power of its exponent before it is rounded. The references
  /// then follow those products, so that it is they that keep to the range of the weights' type.
  void allow_for_factors(Exponents exponents) { exponents_ = std::move(exponents); }

  /// Forgets all earlier blocks.
  void reset() const;

  /// Finds the largest of each query's scores within each lane. Call it again if the scores change.
  void measure() const;

  /// Forgets all earlier blocks, and takes the references from the present one, which must have been measured.
  void start() const;
  Correction no_correction() const;
  /// Moves the references if the present block calls for that, or if `anyway` is true, and fills in `correction`. The
  /// block must have been measured.
  void follow(const Correction& correction, const Value& anyway = false) const;
  /// Returns whether `follow` must be called for this block, because some query of the warp has a reference that is
  /// huge or missing, or because the weights have factors that their sums don't show.
  Value must_follow() const { return exponents_ ? Value(true) : careful_; }

  /// Returns whether any of the present block's first keys stands so far above its reference that `follow` would move
  /// that. All lanes of the warp get the same answer.
  Value starts_strongly() const;

  /// Turns the scores into weights in `into`, which may be the scores' own tile.
  Weights exponentiate(const tile::RegisterTile& into, const Pause& pause = {}) const;
  /// Returns whether weights that were made without `follow` are too large to keep. All lanes of the warp get the same
  /// answer.
  Value are_too_large(const Weights& weights) const;
  /// Adds a block's final weights to the sums.
  void add(const Weights& weights) const;

  /// Returns a snapshot of each query's state, so that the next tile can start before this one is finished.
  std::vector<Total> totals() const;
  Normaliser finish(const Total& total) const;

 private:
  struct Query {
    tile::Line scores;
    Variable peak;
    /// The score that the weights are relative to. It is -inf until the query has seen a key.
    Variable reference;
    /// This is added to `score · log2_factor` to get the weight's exponent. `follow` recomputes it at each step, so
    /// that it needs no register between steps.
    Variable bias;
    Variable sum;
  };

  Value log2_factor() const { return log2_factor_ ? log2_factor_->get() : function_.log2_factor(); }
  Weights exponentiate_in_order(const tile::RegisterTile& into, const Pause& pause) const;
  Value folded_bias(const Query& query) const;
  void choose_biases() const;
  Value next_reference(const Query& query) const;

  ir::Builder* builder_;
  tile::RegisterTile scores_;
  tile::Axis axis_;
  const ScoreFunction& function_;
  /// The factor after `stretch`. It is unset unless `allow_stretching` has been called.
  std::optional<Variable> log2_factor_;
  Exponents exponents_;
  /// True if the weights are rounded to fp8, whose range is so narrow that the references must move down as well as up.
  bool narrow_;
  bool isolates_rows_ = false;
  bool uses_polynomials_ = false;
  bool branches_ = false;
  /// These are base-2 logarithms: of the weight of a score that equals the reference, and of the largest weight
  /// allowed.
  float offset_;
  float largest_exponent_;
  std::vector<Query> queries_;
  /// True if some query of the warp has a reference that is huge or missing, and so can't be folded into its bias.
  Variable careful_;
};

}  // namespace attnjit::attention
