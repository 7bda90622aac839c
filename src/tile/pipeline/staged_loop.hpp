// A staged loop has steps that each need a stage of shared memory, which the whole block loads ahead of time.
#pragma once

#include <functional>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

using StagedStep = std::function<void(const Value& step, const Value& stage)>;

/// Commits a group of `Queue::copies`. It holds the copies that `load` starts, or is empty if they aren't `wanted`.
void start_group(ir::Builder& builder, const Value& wanted, const ir::Body& load);

/// Emits the loop. `load` starts a step's copies, and is called in the order of the steps. Copies that were started
/// before the loop arrive with those of the first step. The block synchronises before each `compute`.
void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedStep& load,
                 const StagedStep& compute);

}  // namespace attnjit::tile
