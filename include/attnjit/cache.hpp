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
  /// The configuration and target; empty if the entry is damaged.
  std::string description;
  std::size_t bytes = 0;
};

/// $ATTNJIT_CACHE_DIR, $XDG_CACHE_HOME/attnjit or $HOME/.cache/attnjit; nothing if none of them is set.
std::optional<std::filesystem::path> cache_directory();

std::vector<CacheEntry> list_cache();

/// Removes the entries, and no other file. Returns how many there were.
std::size_t clear_cache();

}  // namespace attnjit
