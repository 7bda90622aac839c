// The disk cache of compiled kernels. It is disposable: whatever is missing gets compiled again.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace attnjit {

struct CacheEntry {
  std::string key;
  /// Describes the entry's configuration and target. It is empty if the entry is damaged.
  std::string description;
  std::size_t bytes = 0;
};

/// Returns the cache's folder, which is $ATTNJIT_CACHE_DIR, $XDG_CACHE_HOME/attnjit or $HOME/.cache/attnjit, in that
/// order of preference. Returns nothing if none of those variables is set.
std::optional<std::filesystem::path> cache_directory();

std::vector<CacheEntry> list_cache();

/// Removes the cache's entries, and no other file in its folder. Returns how many there were.
std::size_t clear_cache();

}  // namespace attnjit
