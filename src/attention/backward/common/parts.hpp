// Cutting the work on a tile of keys into parts, when there are too few tiles to fill the GPU.
//
// Each part has a thread block of its own, and leaves its dK and dV in the workspace for a last kernel to add up.
#pragma once

#include "attention/addressing/sequences.hpp"

namespace attnjit::attention {

/// A part takes some of the query heads of a group, and every `of_queries`-th block of their queries. These are values
/// of the recipe.
struct Parts {
  Value heads_in_each = 1;
  Value of_heads = 1;
  Value of_queries = 1;

  Value count() const { return of_heads * of_queries; }
};

/// Chooses the parts with which the pass ends soonest, if the GPU has `places` for thread blocks.
Parts choose_parts(ir::ProgramBuilder& program, const Variant& variant, const Tiling& tiling, const Value& places);

}  // namespace attnjit::attention
