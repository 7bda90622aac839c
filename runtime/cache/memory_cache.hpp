// A map that makes each missing value once, however many threads ask for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

namespace attnjit::runtime {

template <class Key, class Value>
class MemoryCache {
 public:
  /// Returns the key's value, calling `make` if there is none yet. Making one value doesn't hold up threads that want
  /// others. If `make` throws, nothing is kept and the next caller tries again.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, Make make) {
    std::unique_lock lock(mutex_);
    const auto place = entries_.try_emplace(key).first;
    Entry& entry = place->second;
    entry.last_use = ++uses_;
    if (entry.value) return entry.value;
    ++entry.askers;
    lock.unlock();
    try {
      const std::scoped_lock making(entry.making);
      std::shared_ptr<Value> value = entry.value ? entry.value : make();
      lock.lock();
      --entry.askers;
      has_grown_ = true;
      return entry.value = std::move(value);
    } catch (...) {
      lock.lock();
      if (--entry.askers == 0 && !entry.value) entries_.erase(place);
      throw;
    }
  }

  /// Returns the least key that has a value and is not less than `least`.
  std::optional<Key> first_from(const Key& least) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::find_if(entries_.lower_bound(least), entries_.end(),
                                    [](const auto& entry) { return entry.second.value != nullptr; });
    return found == entries_.end() ? std::nullopt : std::optional(found->first);
  }

  /// Drops the least recently used of the spare values until at most `most` are left. A value is spare if nobody else
  /// holds it and `may_drop` accepts it. This does nothing unless a value has been made since the last trim.
  template <class MayDrop>
  void trim(std::size_t most, MayDrop may_drop) {
    // Destroying a value may be slow, so the dropped ones are destroyed only after the lock is released.
    std::vector<std::shared_ptr<Value>> dropped;
    const std::scoped_lock lock(mutex_);
    if (!has_grown_ || entries_.size() <= most) return;
    has_grown_ = false;
    std::vector<typename std::map<Key, Entry>::iterator> spare;
    for (auto place = entries_.begin(); place != entries_.end(); ++place) {
      const Entry& entry = place->second;
      if (entry.askers == 0 && entry.value.use_count() == 1 && may_drop(*entry.value)) spare.push_back(place);
    }
    std::ranges::sort(spare, std::greater{}, [](auto place) { return place->second.last_use; });
    for (; spare.size() > most; spare.pop_back()) {
      dropped.push_back(std::move(spare.back()->second.value));
      entries_.erase(spare.back());
    }
  }

 private:
  struct Entry {
    std::mutex making;
    /// The number of threads that are making the value or waiting for it.
    int askers = 0;
    std::uint64_t last_use = 0;
    /// The value is written with both `making` and the cache's mutex held, so holding either is enough to read it.
    std::shared_ptr<Value> value;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::uint64_t uses_ = 0;
  bool has_grown_ = false;
};

}  // namespace attnjit::runtime
