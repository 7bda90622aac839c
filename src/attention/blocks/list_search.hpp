// The kernel that lists each tile's blocks.
#pragma once

#include "attention/blocks/list_storage.hpp"

namespace attnjit::attention {

/// Adds the kernel that fills `lists`, to be launched before the kernel of `reader`.
void build_list_search(const KernelContext& reader, const ListStorage& lists);

}  // namespace attnjit::attention
