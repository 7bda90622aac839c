// Content hashes, for cache keys and checksums.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace attnjit {

constexpr std::size_t hash_digits = 32;

/// Returns the 128-bit XXH3 hash of the bytes, in hexadecimal.
std::string hash(std::string_view bytes);

}  // namespace attnjit
