// Where kernels run: a GPU, or the simulator on the CPU.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attnjit/target.hpp"

namespace attnjit {

namespace detail {
struct DeviceState;
}

/// A `cudaStream_t` or a `hipStream_t`; null is the default stream. The simulator has no streams, and finishes each
/// call at once.
using Stream = void*;

struct DeviceInfo {
  /// The name that `Device::open` takes, such as "cuda:0" or "sim:sm_80".
  std::string name;
  std::string model;
  /// The architecture that kernels are generated for.
  Target target;
  /// The number of multiprocessors that grids are sized for: all that the device has, less any margin.
  int multiprocessors = 0;
  bool simulated = false;
};

struct DeviceOptions {
  /// Set this to generate code for an older architecture than the GPU's own, such as sm_80 on an H100.
  std::optional<Target> target{};
  /// The number of multiprocessors that the simulator has, each of which is a host thread. It can't be set for a GPU.
  std::optional<int> multiprocessors{};
  /// The number of multiprocessors to leave to other work that runs at the same time, such as communication. On a GPU
  /// the default is $ATTNJIT_MULTIPROCESSOR_MARGIN, or else 0.
  std::optional<int> multiprocessor_margin{};
};

/// The cycles that a simulated kernel's loads and stores would have kept the banks of shared memory busy.
struct BankCycles {
  struct Count {
    /// `needed` counts the cycles that the accesses would take with no bank conflicts, and `conflicts` those that
    /// conflicts add.
    std::int64_t needed = 0;
    std::int64_t conflicts = 0;
  };
  Count reads{};
  Count writes{};
};

/// Device memory that is freed when the last copy of this handle is destroyed. Calls also take memory from any other
/// allocator.
class Buffer {
 public:
  Buffer() = default;

  void* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }

 private:
  friend class Device;
  Buffer(std::shared_ptr<void> memory, std::size_t size) : memory_(std::move(memory)), size_(size) {}

  std::shared_ptr<void> memory_;
  std::size_t size_ = 0;
};

/// A handle to a device. It is cheap to copy and safe to share between threads. Handles with the same device, target
/// and margin share their compiled kernels.
class Device {
 public:
  /// Opens "cuda:N", "hip:N" or "sim:TARGET". An empty name gives the first GPU or, if there is none, the simulator. It
  /// warns if it passes over a driver that is installed but doesn't work.
  static Device open(std::string_view name = {}, const DeviceOptions& options = {});

  /// Lists the usable GPUs, and then the simulator for each target.
  static std::vector<DeviceInfo> list();

  const DeviceInfo& info() const;

  Buffer allocate(std::size_t bytes) const;

  /// These two copy to and from device memory. Each waits for the work already on `stream`, and returns when its copy
  /// is complete.
  void upload(void* destination, const void* source, std::size_t bytes, Stream stream = nullptr) const;
  void download(void* destination, const void* source, std::size_t bytes, Stream stream = nullptr) const;

  /// Waits for `stream`, and throws if a kernel on it failed.
  void synchronize(Stream stream = nullptr) const;

  /// Calls `enqueue`, and returns the seconds that the device spends on the work that it puts on `stream`.
  double time(const std::function<void()>& enqueue, Stream stream = nullptr) const;

  /// Returns the bank cycles of each kernel, by name, that the simulator has run since the last call of this function.
  /// On a GPU the result is empty.
  std::map<std::string, BankCycles> take_bank_cycles() const;

 private:
  friend struct detail::DeviceState;
  explicit Device(detail::DeviceState& state) : state_(&state) {}

  detail::DeviceState* state_;
};

}  // namespace attnjit
