// The library's version.
#pragma once

#include <string_view>

namespace attnjit {

/// Returns the version of the library that is linked, as "major.minor.patch".
std::string_view version();

}  // namespace attnjit
