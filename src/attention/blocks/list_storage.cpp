#include "attention/blocks/list_storage.hpp"

#include "attention/scores/user_functions.hpp"
#include "support/arithmetic.hpp"

namespace attnjit::attention {
namespace {

// Lists are cut short only to keep all those of a call within `words_of_all_lists`, and never to less than
// `least_list_words`.
constexpr int words_of_all_lists = 1 << 24;
constexpr int least_list_words = 2048;
// Besides a word for each whole block, a list needs one for its length and one for a last, incomplete block.
constexpr int extra_words = 2;

// Returns the words that the lists of some sequences take, given their slots and rows. The host doesn't know how long
// packed sequences are, so it allows each tile the longest list. But the first tile of each sequence gets only what
// that sequence needs, since there may be very many short sequences.
Value words_for(const Variant& variant, const Cut& cut, const Value& further_tiles, const Value& slots,
                const Value& walked_rows, const Value& most_words) {
  const Value first_tiles = is_packed(variant, other(cut.side))
                                ? widen(walked_rows / cut.block_rows) + widen(slots) * extra_words
                                : widen(slots) * most_words;
  return first_tiles + widen(further_tiles) * most_words;
}

// Returns an upper bound on the tiles of `batch` sequences, not counting the first tile of each. If the sequences are
// packed, they have `packed_rows` rows in all.
Value further_tiles(const Variant& variant, const Cut& cut, const Sizes& sizes, const Value& batch,
                    const Value& packed_rows) {
  if (is_packed(variant, cut.side)) return packed_rows / cut.tile_rows;
  return batch * max(ceil_div(sizes.rows(cut.side), cut.tile_rows) - 1, 0);
}

}  // namespace

ListStorage::ListStorage(ir::ProgramBuilder& program, const Variant& variant, const Cut& cut)
    : cut(cut), head_step(mask_head_step(program, variant)) {
  const Sizes sizes = Sizes::on_host(program, variant);
  const Value all_heads = cut.side == Side::queries ? sizes.heads : sizes.kv_heads;
  heads = select(head_step == 1, all_heads, min(all_heads, 1));
  const Value walked_rows = sizes.rows(other(cut.side));
  const Value further = further_tiles(variant, cut, sizes, sizes.batch, sizes.rows(cut.side));
  const Value affordable = words_of_all_lists / max(heads * (further + sizes.slots), 1);
  most_words_ = min(walked_rows / cut.block_rows + extra_words, max(affordable, least_list_words));
  head_words_ = words_for(variant, cut, further, sizes.slots, walked_rows, most_words_);
  start_ = program.workspace(head_words_ * heads * 4);
}

StoredList ListStorage::of(const KernelContext& context, const Head& head, const Value& first_row) const {
  ir::Builder& builder = context.builder;
  const Sequence& sequence = head.sequence;
  const Rows& walked = sequence.rows(other(cut.side));
  const Value most_words = builder.parameter("list_words", most_words_);
  const Value words = is_packed(context.variant, other(cut.side))
                          ? min(walked.extent / cut.block_rows + extra_words, most_words)
                          : most_words;
  const Value further =
      further_tiles(context.variant, cut, Sizes::in_kernel(context), sequence.batch, sequence.rows(cut.side).first);
  const Value earlier = builder.parameter("head_words", head_words_ * head_step) * head.index +
                        words_for(context.variant, cut, further, sequence.slot(), walked.first, most_words) +
                        widen(ceil_div(first_row, cut.tile_rows)) * words;
  return {builder.parameter("block_lists", start_) + earlier * 4, words - 1};
}

}  // namespace attnjit::attention
