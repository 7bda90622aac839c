// What all forward families have in common: how they deal out a problem's work, and what they demand of a tiling.
#pragma once

#include "attention/problem/kernel_family.hpp"

namespace attnjit::attention {

/// The numbers that a row of a forward family's defaults gives.
struct ForwardTiles {
  int block_m;
  int block_n;
  int warps;
  int stages;
};

/// How a problem's work is dealt out by default.
struct Dealing {
  explicit Dealing(const Problem& problem);

  /// Sets a tiling's `splits` and `block_h`.
  void apply(Tiling& tiling) const;

  /// True if the call may have too few tiles, or tiles that are too uneven, to fill the device without splitting keys.
  bool splits = false;
  /// True if the splits should follow the lengths on the device.
  bool planned = false;
  int block_h = 1;
};

/// Returns whether the queries and the keys are both so few that many small thread blocks are fastest.
bool suits_small_tiles(const Problem& problem);

/// Returns why no forward kernel can take this tiling, or nothing if there is no such reason.
Objection forward_objection(const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
