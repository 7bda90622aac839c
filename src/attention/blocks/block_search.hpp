// Finding out on the device how much of a rectangle of scores the mask shows.
#pragma once

#include "attention/scores/visibility.hpp"

namespace attnjit::attention {

/// Consecutive heads of one sequence, and some of their queries and keys. It may reach outside the sequence.
struct Rectangle {
  Head first_head;
  Value heads;
  Position first;
  Position last;
};

/// What range analysis says of it, given each head's bounds. Lanes may ask about different rows of the same heads.
Visibility::Verdict verdict_on(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle,
                               const std::function<Visibility::Bounds(const Head&)>& bounds_of);

/// A `BlockState`, for a whole warp. Range analysis settles what it can; otherwise the warp looks at the block mask if
/// there is one, or else at the elements.
Value state_of(const KernelContext& context, const Visibility& visibility, const Rectangle& rectangle);

/// The kernel of `find_block_mask`.
void build_block_mask(ir::ProgramBuilder& program, const Variant& variant);

}  // namespace attnjit::attention
