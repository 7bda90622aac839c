// The float32 sums of dK and dV, in a call whose queries choose their keys.
//
// No thread block can own a key there, since any query may name it. So each tile of queries adds its share to the sums
// with atomics. A deterministic pass has several copies of the sums, and gives each row of a copy to a single thread
// block, whose additions then come in a fixed order.
#pragma once

#include "attention/backward/common/backward_pass.hpp"

namespace attnjit::attention {

class KeySums {
 public:
  /// Reserves the workspace.
  explicit KeySums(const BackwardPass& pass);

  /// Returns how many thread blocks share the queries of one sequence, KV head and slice, as a value of the recipe.
  Value walkers() const { return walkers_; }
  /// Returns how many columns are added at a time.
  int piece_columns() const;

  /// Adds a piece of dK if `which` is 0, and of dV if it is 1. Its corner is a place of the head's list, and a column.
  void add(const KernelContext& context, const Value& which, const Value& walker, const Head& kv_head,
           const tile::Point& corner, const tile::RegisterTile& piece) const;

  /// Adds the kernel that clears the sums.
  void build_clear() const;
  /// Adds the kernel that adds up the copies, and rounds them into dk and dv.
  void build_convert() const;

 private:
  Value address(const KernelContext& context, const Value& which, const Value& copy, const Head& kv_head,
                const tile::Point& at) const;

  const BackwardPass& pass_;
  // These are values of the recipe.
  Value walkers_;
  Value copies_;
  Value copy_bytes_;
  Value start_;
};

}  // namespace attnjit::attention
