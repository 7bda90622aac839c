// Where the tiles' lists of blocks lie in the workspace, and what their words mean.
//
// A list is its length, then a word for each block, last first. The lists of a very large call have less room than
// there are blocks, so that the workspace grows only with the rows. A list that is longer than its room goes on from
// its last word through the consecutive blocks, all of which are masked.
#pragma once

#include "attention/addressing/sequences.hpp"

namespace attnjit::attention {

/// How a kernel cuts up the scores: into tiles along `side`, each of which walks blocks along the other.
struct Cut {
  Side side;
  int tile_rows = 0;
  int block_rows = 0;
};

struct StoredList {
  Value start;
  /// For words after the length.
  Value room;

  Value place(const Value& step) const { return start + (step + 1) * 4; }
  static Value word(const Value& block, const Value& partial) { return 2 * block + select(partial, 1, 0); }
};

class ListStorage {
 public:
  ListStorage(ir::ProgramBuilder& program, const Variant& variant, const Cut& cut);

  StoredList of(const KernelContext& context, const Head& head, const Value& first_row) const;

  Cut cut;
  // In the recipe: 1 if heads have lists of their own and else 0, and how many heads have lists.
  Value head_step;
  Value heads;

 private:
  // In the recipe.
  Value most_words_;
  Value head_words_;
  Value start_;
};

}  // namespace attnjit::attention
