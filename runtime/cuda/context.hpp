// Borrowing the caller's CUDA context.
#pragma once

#include <mutex>

#include "runtime/cuda/driver.hpp"

namespace attnjit::cuda {

class Gpu {
 public:
  explicit Gpu(int ordinal);

  int handle() const { return handle_; }
  int attribute(int which) const;
  /// Returns the compute capability as 10 · major + minor.
  int capability() const { return 10 * attribute(capability_major) + attribute(capability_minor); }

  /// Returns the GPU's primary context. It is retained on first use and never released, since destroying it would free
  /// attnjit's buffers too.
  Handle primary_context() const;

 private:
  int handle_ = 0;
  mutable std::mutex mutex_;
  mutable Handle primary_ = nullptr;
};

/// Makes sure, while this object lives, that the thread's current context is on the GPU. It keeps the caller's context
/// if that is on this GPU, and otherwise uses the primary one.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  /// Returns the identifier of the current context. The driver never gives two contexts the same one.
  static unsigned long long id();

 private:
  bool pushed_ = false;
};

/// Returns whether a graph is capturing the stream. The thread must have a current context.
bool is_capturing(Handle stream);

/// While a graph is being captured, the driver forbids some calls on every thread. This object lifts that ban for its
/// own thread while it lives, for calls that have nothing to do with any graph.
class OutsideCapture {
 public:
  OutsideCapture() { swap_(&mode_); }
  ~OutsideCapture() { swap_(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  Status (*swap_)(int*) = driver().swap_capture_mode;
  int mode_ = relaxed_capture;
};

}  // namespace attnjit::cuda
