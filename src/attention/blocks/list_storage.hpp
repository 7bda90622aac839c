// Where the tiles' lists of blocks lie in the workspace, and what their words mean.
//
// A list is a word with its length, and then a word for each block, starting with the highest. A block's word is twice
// its index, plus one if it needs masking. In a very large call the lists have less room than there are blocks, so that
// the workspace grows only linearly with the rows. A list that is longer than its room goes on from its last stored
// block through all the consecutive ones below, and those are all masked.
#pragma once

#include "attention/addressing/sequences.hpp"

namespace attnjit::attention {

/// How a kernel cuts up the scores: into tiles along `side`, each of which walks blocks along the other side.
struct Cut {
  Side side;
  int tile_rows = 0;
  int block_rows = 0;
  /// How many query heads share a tile of queries. The list of the first serves them all.
  int heads = 1;
};

struct StoredList {
  Value start;
  /// The number of blocks that the list has room for, after its length.
  Value room;

  Value place(const Value& step) const { return start + (step + 1) * 4; }
  static Value word(const Value& block, const Value& partial) { return 2 * block + select(partial, 1, 0); }
};

class ListStorage {
 public:
  ListStorage(ir::ProgramBuilder& program, const Variant& variant, const Cut& cut);

  StoredList of(const KernelContext& context, const Head& head, const Value& first_row) const;

  Cut cut;
  // These are values of the recipe. `head_step` is 1 if each head has its own lists and 0 if all share one set, and
  // `heads` is the number of sets.
  Value head_step;
  Value heads;

 private:
  // These values of the recipe are the most words in one list, the words in all lists of one head, and the address of
  // the first.
  Value most_words_;
  Value head_words_;
  Value start_;
};

}  // namespace attnjit::attention
