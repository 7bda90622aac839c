// Finding out on the device how much of a rectangle of scores the mask shows.
#pragma once

#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

/// A rectangle of queries and keys, in each of some consecutive heads of one sequence. It may reach outside the
/// sequence.
struct Rectangle {
  Head first_head;
  Value heads;
  Position first;
  Position last;
};

/// Returns what range analysis says of a rectangle, given the bounds of the mask's terms for each head. Lanes may ask
/// about different rectangles of the same heads.
Visibility::Verdict verdict_on(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle,
                               const std::function<Visibility::Bounds(const Head&)>& bounds_of);

/// Returns a rectangle's `BlockState`, and must be called by a whole warp. Range analysis settles what it can. Failing
/// that, the warp reads the block mask if there is one, and otherwise evaluates the mask for each score.
Value state_of(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle);

/// Builds the kernel of `find_block_mask`.
void build_block_mask(ir::ProgramBuilder& program, const Variant& variant);

}  // namespace attnjit::attention
