// What every forward family demands of a tiling.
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

/// Returns why no forward kernel can take this tiling, or nothing if there is no such reason.
Objection forward_objection(const Variant& variant, const Tiling& tiling);

}  // namespace attnjit::attention
