#include "attention/forward/specialised/softmax_policy.hpp"

namespace attnjit::attention {
namespace {

// With fixed-reference, a warp guesses that its references still suit each block. A warp whose guess misses repeats
// half a step while all the others wait. So each miss puts it in debt for this many steps, which carry over to later
// tiles, and while in debt it measures the scores first. It can save up credit for one miss, since even random scores
// cause a few. No scores can then make guessing much slower than measuring.
constexpr int steps_for_a_miss = 128;

}  // namespace

SoftmaxPolicy::SoftmaxPolicy(const Tiling& tiling, const Variant& variant, const ForwardState& state,
                             const tile::RegisterTile& weights, const Turns& turns, ir::Body finish_product)
    : builder_(*weights.team().builder),
      state_(state),
      weights_(weights),
      turns_(turns.exponentials),
      finish_product_(std::move(finish_product)),
      guesses_(tiling.uses(Switch::fixed_reference)),
      overlaps_(tiling.uses(Switch::overlap_softmax)),
      uneven_(variant.is_uneven()),
      debt_(builder_, Value(-steps_for_a_miss)) {}

void SoftmaxPolicy::weigh(const ScoreBlock& block, const Correction& correction, const Value& step,
                          const Value& steps) const {
  if (guesses_) return weigh_by_guessing(block, correction, step, steps);
  state_.softmax.follow(correction);
  weigh_measured(block, correction);
}

void SoftmaxPolicy::end_tile(const Value& steps) const {
  if (guesses_) debt_.set(max(debt_ - steps, -steps_for_a_miss));
}

void SoftmaxPolicy::weigh_measured(const ScoreBlock& block, const Correction& correction) const {
  if (!overlaps_) {
    finish_product_();
    state_.correct_output(correction);
    state_.weigh(block);
    return weights_.assign(state_.scores);
  }
  // In fp8, P·V is over early, and the turns limit the speed. So all but the exponentials is done before the turn.
  if (is_fp8(weights_.dtype())) {
    state_.weigh(block, [&] {
      finish_product_();
      state_.correct_output(correction);
      turns_.wait_for_turn();
    });
    weights_.assign(state_.scores);
    return turns_.pass_turn();
  }
  turns_.wait_for_turn();
  state_.weigh(block);
  finish_product_();
  weights_.assign(state_.scores);
  state_.correct_output(correction);
  // The turn must be passed after `correct_output`, whose branch is all that keeps ptxas from moving it ahead of the
  // exponentials.
  turns_.pass_turn();
}

// Weighs a block with fixed-reference. Most steps guess that the references still suit, and so save measuring the
// scores. The weights get registers of their own, so that after a miss they can be made again from the scores.
void SoftmaxPolicy::weigh_by_guessing(const ScoreBlock& block, const Correction& correction, const Value& step,
                                      const Value& steps) const {
  const OnlineSoftmax& softmax = state_.softmax;
  const auto follow = [&](const Value& anyway) {
    softmax.measure();
    softmax.follow(correction, anyway);
  };
  // Under a mask, a tile's first block may be mostly hidden, which leaves references that are too low to guess with. So
  // the second block renews them.
  const Value renews = uneven_ ? step == 0 : false;
  // A tile's last block is always measured. It holds the sequence's first keys, to which many models give much of the
  // weight.
  const Value wary = renews | (step == steps - 1) | (step < debt_) | softmax.must_follow();
  builder_.when(wary, [&] { follow(renews); });
  if (!overlaps_) finish_product_();
  turns_.wait_for_turn();
  const OnlineSoftmax::Weights tried = state_.weigh(block, tile::RegisterTile(weights_.team(), state_.scores.layout()));
  if (overlaps_) finish_product_();
  weights_.assign(tried.tile);
  const Value missed = softmax.are_too_large(tried) & !wary;
  builder_.when(missed | correction.needed, [&] {
    builder_.when(missed, [&] {
      follow(true);
      const OnlineSoftmax::Weights again = state_.weigh(block, state_.scores);
      weights_.assign(again.tile);
      for (std::size_t n = 0; n < again.sums.size(); ++n) tried.sums[n].set(again.sums[n]);
      debt_.set(max(debt_, step - steps_for_a_miss) + steps_for_a_miss);
    });
    state_.correct_output(correction);
  });
  turns_.pass_turn();
  softmax.add(tried);
}

}  // namespace attnjit::attention
