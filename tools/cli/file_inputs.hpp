// Working out a problem from the tensors that its input files hold.
#pragma once

#include "cli/flags.hpp"

namespace attnjit::cli {

/// Sets the problem's inputs, types, head dims and shape from the files' headers. Its functions, its pass and its
/// layout must already be set.
void take_from_file(const tools::TensorFiles& file, Problem& problem);

}  // namespace attnjit::cli
