// What every kind of device does: load programs, launch them, and hold memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "attnjit/device.hpp"
#include "ir/evaluate.hpp"
#include "ir/target.hpp"

namespace attnjit::runtime {

/// A range of memory that a call may touch. The simulator reports any access that is in none of a call's regions.
struct Region {
  std::string_view name{};
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
  bool writable = false;
};

/// The most bytes that a kernel's arguments may take on every supported GPU.
constexpr std::size_t max_parameter_bytes = 4096;
/// The most arguments that a kernel can have. The bound lets a launch keep them on the stack.
constexpr std::size_t max_parameters = max_parameter_bytes / sizeof(ir::Word);

/// Says whether some work on a device has finished, without waiting for it.
using Progress = std::function<bool()>;

class Module {
 public:
  virtual ~Module() = default;

  /// Puts the program's kernels on the stream, in order.
  virtual void launch(const ir::RecipeValues& values, std::span<const Region> regions, Stream stream) const = 0;
};

/// The interface behind the public `attnjit::Device`, whose header describes the methods that the two share.
class Device {
 public:
  explicit Device(DeviceInfo info) : info_(std::move(info)) {}
  virtual ~Device() = default;

  const DeviceInfo& info() const { return info_; }
  /// Takes this many multiprocessors out of those that `info` reports. Call it before any other use of the device.
  void leave_free(int multiprocessors) { info_.multiprocessors -= multiprocessors; }
  /// Returns the target to generate code for: the device's architecture, less the features that its driver can't
  /// handle.
  virtual const ir::TargetInfo& usable_target() { return ir::describe(info_.target); }

  /// Returns the program's binary, from the disk cache or else by compiling it. The simulator needs no binary.
  virtual std::string compile(const ir::Program& program) = 0;
  /// Loads a compiled program. A GPU reads nothing from the kernels' bodies except whether they start early, so a
  /// program from a bundle will do. The module must not outlive the device.
  virtual std::unique_ptr<Module> load(const ir::Program& program, std::string binary) = 0;

  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Allocates memory for the work that is put on `stream` while the pointer lives. Neither allocating it nor freeing
  /// it waits for the stream.
  virtual std::shared_ptr<void> allocate_on(Stream stream, std::size_t bytes) = 0;
  /// Copies from the host to the device or back. The direction is inferred from the addresses.
  virtual void copy(void* destination, const void* source, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  /// Returns a way to ask whether the work that is now on `stream` has finished. The result is empty if a graph is
  /// capturing the stream, since that work may run at any later time. The default implementation suits a device that
  /// finishes each call at once.
  virtual Progress watch(Stream /*stream*/) {
    return [] { return true; };
  }
  virtual double time(const std::function<void()>& enqueue, Stream stream) = 0;
  virtual std::map<std::string, BankCycles> take_bank_cycles() { return {}; }

 private:
  DeviceInfo info_;
};

}  // namespace attnjit::runtime
