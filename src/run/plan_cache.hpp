// The plans that one device keeps in memory.
//
// A plan's code can't be unloaded while one of its kernels waits on a stream, or once a graph has captured one. Keeping
// track of that costs an event at each launch. So the first half of the cache is filled with plans that stay for good
// and whose launches are not followed, and most programs never have any others. Later plans share the second half, from
// which the least recently used are unloaded.
#pragma once

#include <atomic>
#include <set>

#include "run/executable.hpp"
#include "runtime/cache/memory_cache.hpp"
#include "support/settings.hpp"

namespace attnjit::detail {

class PlanCache {
 public:
  using Pointer = std::shared_ptr<const Executable>;

  /// Returns the request's plan. If the cache has none, it calls `make`, which must return a new Executable.
  template <class Make>
  Pointer get(const Request& request, Make make) {
    return plans_.get(request, [&] {
      std::shared_ptr<Executable> made = make();
      if (made_++ >= capacity_ / 2) made->follow_launches();
      return made;
    });
  }

  bool contains(const Request& request) { return plans_.first_from(request) == request; }

  /// Returns the request of a plan in memory that differs from this one at most in its hints.
  std::optional<Request> with_any_hints(Request request) {
    request.hints = {};
    const std::optional<Request> found = plans_.first_from(request);
    if (found) request.hints = found->hints;
    return found == request ? found : std::nullopt;
  }

  /// Keeps a plan loaded for good, however full the cache becomes.
  void keep(Pointer plan) {
    const std::scoped_lock lock(mutex_);
    kept_.insert(std::move(plan));
  }

  /// Unloads the plans that are over the limit. The calling thread must not be capturing a graph.
  void trim() {
    plans_.trim(capacity_ - capacity_ / 2, [](const Executable& plan) { return plan.can_unload(); });
  }

  /// Calls `check`, unless a recent call for the same request has already passed.
  template <class Check>
  void check_once(const Request& request, Check check) {
    checked_.get(request, [&] {
      check();
      return std::make_shared<bool>(true);
    });
    checked_.trim(capacity_, [](bool) { return true; });
  }

 private:
  std::size_t capacity_ = environment_count("ATTNJIT_CACHE_MAX_PLANS", "plans", 1024);
  std::atomic<std::size_t> made_ = 0;
  runtime::MemoryCache<Request, const Executable> plans_;
  runtime::MemoryCache<Request, bool> checked_;
  std::mutex mutex_;
  std::set<Pointer> kept_;
};

}  // namespace attnjit::detail
