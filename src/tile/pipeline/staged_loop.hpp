// A loop whose steps each need a stage of shared memory that the whole block loads ahead of time.
#pragma once

#include <functional>

#include "tile/layout/layout.hpp"

namespace attnjit::tile {

using StagedStep = std::function<void(const Value& step, const Value& stage)>;

/// Makes a group of `Queue::copies`: those that `load` starts, or none if they aren't `wanted`.
void start_group(ir::Builder& builder, const Value& wanted, const ir::Body& load);

/// `load` starts a step's copies, and is called in order of steps. Copies that were started before the loop arrive
/// with the first. The block synchronises before each `compute`.
void staged_loop(ir::Builder& builder, const Value& steps, int stages, const StagedStep& load,
                 const StagedStep& compute);

}  // namespace attnjit::tile
