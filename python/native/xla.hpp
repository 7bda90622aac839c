// Running a pass from a program that XLA has compiled.
#pragma once

#include "python/native/xla_api.hpp"

namespace attnjit::python {

/// Returns the handler for "cpu", "cuda" or "hip". attnjit/jax/_call.py writes the attributes that it reads.
xla::Handler* xla_handler(const char* platform);

}  // namespace attnjit::python
