// A mask function's results in the partly visible blocks, computed once for all heads.
//
// A function such as that of neighbourhood attention costs more than the scores that it masks. If the heads share it, a
// kernel after the search evaluates it for one head, and stores a bit for each score of the partial blocks among the
// first steps of each list. The bits of one row of a tile are sorted by the lane that holds them, so that a lane loads
// only its own.
#pragma once

#include "attention/blocks/list_storage.hpp"
#include "attention/scores/scores.hpp"

namespace attnjit::attention {

/// Where the bits of one block are, if it has any.
struct BitsPlace {
  Value exists;
  Value address;

  /// Starts to load this lane's bits. The tile must be the whole block, and have all its columns in each warp.
  StoredVisibility load(const tile::RegisterTile& scores) const;
};

class MaskBits {
 public:
  static bool suit(const Variant& variant, const Cut& cut);

  /// Adds the kernel that computes the bits, to be launched before the kernel of `reader`.
  MaskBits(const KernelContext& reader, const ListStorage& lists);

  /// Returns the place for a step of a tile's list, whose block needs masking if `partial` is true.
  BitsPlace place(const KernelContext& context, const Sequence& sequence, const Value& first_row, const Value& step,
                  const Value& partial) const;

 private:
  void build_kernel(const KernelContext& reader, const ListStorage& lists, const Value& tiles) const;

  Cut cut_;
  int block_bytes_;
  // These values of the recipe are how many steps of each list have room for bits, and the address of the first.
  Value steps_;
  Value start_;
};

}  // namespace attnjit::attention
