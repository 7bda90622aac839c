// The host's choice of one number of splits for all tiles of a call, from the tensors' shapes alone.
#pragma once

#include "attention/work/work_order.hpp"

namespace attnjit::attention {

/// Returns the number of splits as a value of the recipe. It is the tiling's own number, unless that is 0.
Value even_splits(const KernelContext& context, const WorkShape& shape, Grid grid);

}  // namespace attnjit::attention
