#include "attention/forward/specialised/softmax_policy.hpp"

namespace attnjit::attention {
namespace {

// With fixed-reference, a warp guesses that its references still suit each block. A warp whose guess misses repeats
// half a step while all the others wait. So each miss puts it in debt for this many steps, which carry over to later
// tiles, and while in debt it measures the scores first. It can save up credit for one miss, since even random scores
// cause a few. No scores can then make guessing much slower than measuring.
constexpr int steps_for_a_miss = 128;

// Early weights gain about 3%, but take the last registers. With any other shape, ptxas spills or nothing is gained.
std::size_t early_weights(const Tiling& tiling, const Variant& variant) {
  const bool is_plain = variant.head_dim == 128 && variant.head_dim_v == 128 && variant.tensors.empty() &&
                        tiling.block_h == 1 && tiling.splits == 1;
  return is_plain ? 8 : 0;
}

}  // namespace

SoftmaxPolicy::SoftmaxPolicy(const Tiling& tiling, const Variant& variant, const ForwardState& state,
                             const tile::RegisterTile& weights, const Turns& turns, Product product)
    : builder_(*weights.team().builder),
      state_(state),
      weights_(weights),
      turns_(turns.exponentials),
      product_(std::move(product)),
      early_weights_(early_weights(tiling, variant)),
      guesses_(tiling.uses(Switch::fixed_reference)),
      overlaps_(tiling.uses(Switch::overlap_softmax)),
      uneven_(variant.is_uneven()),
      debt_(builder_, Value(-steps_for_a_miss)) {}

void SoftmaxPolicy::prepare(const ScoreBlock& block) const {
  guesses_ ? state_.apply_function(block) : state_.prepare_scores(block);
}

std::optional<ForwardState::Detour> SoftmaxPolicy::weigh(const ScoreBlock& block, const Correction& correction,
                                                         const Value& step, const Value& steps) const {
  if (guesses_) return weigh_by_guessing(block, correction, step, steps);
  state_.softmax.follow(correction);
  weigh_measured(block, correction);
  return std::nullopt;
}

void SoftmaxPolicy::end_tile(const Value& steps) const {
  if (guesses_) debt_.set(max(debt_ - steps, -steps_for_a_miss));
}

void SoftmaxPolicy::weigh_measured(const ScoreBlock& block, const Correction& correction) const {
  if (!overlaps_) {
    product_.finish();
    state_.correct_output(correction);
    state_.weigh(block);
    return weights_.assign(state_.scores);
  }
  // In fp8, P·V is over early, and the turns limit the speed. So all but the exponentials is done before the turn.
  if (is_fp8(weights_.dtype())) {
    const auto before_turn = [&] {
      product_.finish();
      state_.correct_output(correction);
      turns_.wait_for_turn();
    };
    state_.weigh(block, {before_turn, 0});
    weights_.assign(state_.scores);
    return turns_.pass_turn();
  }
  turns_.wait_for_turn();
  state_.weigh(block);
  product_.finish();
  weights_.assign(state_.scores);
  state_.correct_output(correction);
  // The turn must be passed after `correct_output`, whose branch is all that keeps ptxas from moving it ahead of the
  // exponentials.
  turns_.pass_turn();
}

// The weights get registers of their own, so that after a miss they can be made again from the scores.
OnlineSoftmax::Weights SoftmaxPolicy::try_weights(const ScoreBlock& block) const {
  const tile::RegisterTile own(weights_.team(), state_.scores.layout());
  if (!overlaps_) product_.finish();
  turns_.wait_for_turn();
  if (overlaps_ && early_weights_ > 0) {
    const auto finish_here = [&] {
      product_.hold_back();
      product_.finish();
    };
    return state_.weigh(block, own, {finish_here, early_weights_});
  }
  OnlineSoftmax::Weights tried = state_.weigh(block, own);
  if (overlaps_) product_.finish();
  return tried;
}

// Weighs a block with fixed-reference. Most steps guess that the references still suit, and so save measuring the
// scores.
ForwardState::Detour SoftmaxPolicy::weigh_by_guessing(const ScoreBlock& block, const Correction& correction,
                                                      const Value& step, const Value& steps) const {
  const OnlineSoftmax& softmax = state_.softmax;
  // Under a mask, a tile's first block may be mostly hidden, which leaves references that are too low to guess with. So
  // the second block renews them.
  const Value renews = uneven_ ? step == 0 : false;
  const Value expects_miss = renews | (step < debt_) | softmax.must_follow();
  const Value is_last = step == steps - 1;
  const Variable wary(builder_, expects_miss);
  // Masking and measuring are both rare, so the usual block passes only one branch.
  ScoreBlock judged = block;
  judged.partial = state_.visibility().may_hide(block);
  builder_.when(*judged.partial | expects_miss | is_last, [&] {
    state_.visibility().apply(judged, [] {});
    // A tile's last block holds the sequence's first keys, to which many models give much of the weight.
    builder_.when(uneven_ ? is_last : true, [&] { wary.set(expects_miss | (is_last & softmax.starts_strongly())); });
    builder_.when(wary, [&] {
      softmax.measure();
      softmax.follow(correction, renews);
    });
  });
  const OnlineSoftmax::Weights tried = try_weights(block);
  weights_.assign(tried.tile);
  const Value has_missed = softmax.are_too_large(tried) & !(expects_miss.is(1) ? expects_miss : wary.get());
  const Variable needed(builder_, has_missed | correction.needed);
  for (const Variable& sum : tried.sums) sum.set(select(has_missed, 0.0F, sum));
  softmax.add(tried);
  turns_.pass_turn();
  if (has_missed.is(0)) return {needed, [this, correction] { state_.correct_output(correction); }};
  // The detour is outside the loop, so it can read only variables of what the step has made.
  const Variable missed(builder_, has_missed);
  const Variable number(builder_, step);
  const Variable first_key(builder_, block.corner.key);
  return {needed, [=, this] {
            builder_.when(missed, [&] {
              ScoreBlock again = block;
              again.corner.key = first_key;
              repeat_step(again, correction, number);
            });
            state_.correct_output(correction);
          }};
}

void SoftmaxPolicy::repeat_step(const ScoreBlock& block, const Correction& correction, const Value& step) const {
  state_.softmax.measure();
  state_.softmax.follow(correction, true);
  state_.weigh(block);
  weights_.assign(state_.scores);
  debt_.set(max(debt_, step - steps_for_a_miss) + steps_for_a_miss);
}

}  // namespace attnjit::attention
