// Lets the host threads of one launch wait for each other's signals, and notices when all of them are waiting.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace attnjit::sim {

class Signals {
 public:
  /// Sets the number of host threads that run blocks. Each must call `leave` when it has run its last.
  void expect(int threads) { running_ = threads; }
  void leave() {
    const std::scoped_lock lock(mutex_);
    --running_;
    changed_.notify_all();
  }

  /// Returns how many signals have been sent so far.
  std::uint64_t count() {
    const std::scoped_lock lock(mutex_);
    return count_;
  }

  void send() {
    const std::scoped_lock lock(mutex_);
    ++count_;
    waiting_ = 0;
    changed_.notify_all();
  }

  /// Waits until more than `seen` signals have been sent. It returns false if no thread is left that could send one.
  bool await_more_than(std::uint64_t seen) {
    std::unique_lock lock(mutex_);
    if (count_ == seen) ++waiting_;
    changed_.wait(lock, [&] { return count_ > seen || waiting_ >= running_; });
    return count_ > seen;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t count_ = 0;
  int running_ = 0;
  /// The number of threads that have seen the latest signal, and need another.
  int waiting_ = 0;
};

}  // namespace attnjit::sim
