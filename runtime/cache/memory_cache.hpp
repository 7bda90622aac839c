// A map that makes each missing value once, however many threads ask for it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

namespace attnjit::runtime {

template <class Key, class Value>
class MemoryCache {
 public:
  /// Making one value doesn't hold up the others. If `make` throws, the next caller tries again.
  template <class Make>
  std::shared_ptr<Value> get(const Key& key, Make make) {
    Entry& entry = find(key);
    const std::scoped_lock lock(entry.mutex);
    if (!entry.value) entry.value = make();
    return entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::shared_ptr<Value> value;
  };

  Entry& find(const Key& key) {
    const std::scoped_lock lock(mutex_);
    return entries_[key];
  }

  std::mutex mutex_;
  std::map<Key, Entry> entries_;
};

}  // namespace attnjit::runtime
