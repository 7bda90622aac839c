// The online softmax.
//
// Each query's weights are exponentials relative to a reference score. Any reference gives the same result as long as
// nothing overflows, so it follows the maximum lazily. It does move to any key that stands far above it: that key's
// weight is then exactly 1, and loses nothing when it is rounded for P·V.
//
// In the usual step a score costs a max, an fma, an exp2 and an add, and no lane talks to another except for one vote.
// A schedule can also leave out the max, by trying the references that it has and judging the weights by their sums.
#pragma once

#include <vector>

#include "attention/scores/log_sum.hpp"
#include "attention/scores/score_function.hpp"

namespace attnjit::attention {

/// What earlier sums must be multiplied by, now that the references have moved.
struct Correction {
  Variable needed;
  /// One for each query that the lane has a share of.
  std::vector<Variable> factors;
  /// Whether a reference has moved down, so that the coming weights are tiny beside the sums. Only fp8's do.
  Variable descended;
};

/// A finished softmax, for each query that the lane has a share of.
struct Normaliser {
  /// 1 / sum, or 0 for a query that saw no key.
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

  /// A block's weights, and this lane's part of each query's sum of them.
  struct Weights {
    tile::RegisterTile tile;
    std::vector<Variable> sums;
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

  /// Forgets all earlier blocks, and takes the references from this one, which has been measured.
  void start() const;
  Correction no_correction() const;
  /// Moves the references if this block, which has been measured, calls for that, or if `anyway`.
  void follow(const Correction& correction, const Value& anyway = false) const;
  /// Whether this block must be followed, because some query of the warp lacks a reference of ordinary size.
  Value must_follow() const { return careful_; }

  /// Turns the scores into weights, in their own registers or in others.
  Weights exponentiate(const tile::RegisterTile& into) const;
  /// For the whole warp: whether weights that were made without following are too large to keep.
  Value are_too_large(const Weights& weights) const;
  /// Adds a block's final weights to the sums.
  void add(const Weights& weights) const;

  /// A snapshot, so that the next tile can start before this one is finished.
  std::vector<Total> totals() const;
  Normaliser finish(const Total& total) const;

 private:
  struct Query {
    tile::Line scores;
    Variable peak;
    /// -inf until a key is seen.
    Variable reference;
    /// Added to `score · log2_factor` to get the weight's exponent. `follow` sets it anew, to save a register.
    Variable bias;
    Variable sum;
  };

  Value log2_factor() const { return log2_factor_ ? log2_factor_->get() : function_.log2_factor(); }
  Value folded_bias(const Query& query) const;
  void choose_biases() const;
  Value next_reference(const Query& query) const;

  ir::Builder* builder_;
  tile::RegisterTile scores_;
  tile::Axis axis_;
  const ScoreFunction& function_;
  /// Unset unless stretching is allowed.
  std::optional<Variable> log2_factor_;
  /// Whether the weights are rounded to fp8, whose range is so narrow that the references follow downwards too.
  bool narrow_;
  /// The exponent of the reference's own weight, and the largest of any.
  float offset_;
  float largest_exponent_;
  std::vector<Query> queries_;
  /// Some query of the warp has a reference that can't be folded into its bias.
  Variable careful_;
};

}  // namespace attnjit::attention
