// A staged loop has steps that each need a stage of shared memory, which the whole block loads ahead of time.
#pragma once

#include <functional>

#include "tile/layout/held_chunks.hpp"
#include "tile/layout/layout.hpp"

namespace attnjit::tile {

using StagedStep = std::function<void(const Value& step, const Value& stage)>;
using StagedLoad = std::function<void(const Value& step, const Value& stage, HeldChunks* held)>;

/// Commits a group of `Queue::copies`. It holds the copies that `load` starts, or is empty if they aren't `wanted`.
/// `load` may hold chunks, outside any branch of its own. The caller stores them before its next barrier.
[[nodiscard]] HeldChunks start_group(ir::Builder& builder, const Value& wanted,
                                     const std::function<void(HeldChunks*)>& load);

/// Emits the loop. `load` starts a step's copies, and is called in the order of the steps. Copies that were started
/// before the loop arrive with those of the first step. The block synchronises before each `compute`.
void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedLoad& load,
                 const StagedStep& compute);

}  // namespace attnjit::tile
