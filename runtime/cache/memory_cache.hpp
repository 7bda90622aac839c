// A map that makes each missing value once, however many threads ask for it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace attnjit::runtime {

template <class Key, class Value>
class MemoryCache {
 public:
  /// Making one value doesn't hold up the others. If `make` throws, nothing is kept and the next caller tries again.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, Make make) {
    std::unique_lock lock(mutex_);
    const auto place = entries_.try_emplace(key).first;
    Entry& entry = place->second;
    if (entry.value) return entry.value;
    ++entry.askers;
    lock.unlock();
    try {
      const std::scoped_lock making(entry.making);
      if (entry.value) return entry.value;
      std::shared_ptr<Value> value = make();
      lock.lock();
      return entry.value = std::move(value);
    } catch (...) {
      lock.lock();
      if (--entry.askers == 0) entries_.erase(place);
      throw;
    }
  }

 private:
  struct Entry {
    std::mutex making;
    /// Those that haven't failed.
    int askers = 0;
    /// Written under both mutexes, so either serves to read it.
    std::shared_ptr<Value> value;
  };

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace attnjit::runtime
