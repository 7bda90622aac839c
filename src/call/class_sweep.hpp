// Finding all the classes that a range of calls falls into.
#pragma once

#include <vector>

#include "call/call.hpp"

namespace attnjit::detail {

/// Returns the classes of the calls that take the leading parts of these tensors: from one sequence, query and key up
/// to as many as they have. The tensors need not be valid.
std::vector<ProblemClass> classify_up_to(CallTensors largest);

}  // namespace attnjit::detail
