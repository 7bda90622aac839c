// This pass puts proxy fences between the ordinary reads of a stage of shared memory and its refill by TMA.
#pragma once

#include "ir/program.hpp"

namespace attnjit::ir {

/// An mbarrier orders a warp's loads from shared memory before other loads and stores, but not before TMA's writes. So
/// this adds a fence wherever a warp gives back a stage that it may have loaded from since its last fence. A stage that
/// only wgmma has read needs no fence.
///
/// A stage is any buffer that TMA or `peer_store` writes after an `mbarrier_expect`. A warp gives it back by arriving
/// at any mbarrier that lies in the same buffer as the mbarrier of that `mbarrier_expect`.
void fence_refills(Kernel& kernel);

}  // namespace attnjit::ir
