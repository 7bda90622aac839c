// The part of the HIP runtime that attnjit uses, declared here and loaded with dlopen on first use.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace attnjit::hip {

using Status = int;
/// Stands for any of HIP's opaque pointer types.
using Handle = void*;

// clang-format off
#define ATTNJIT_HIP_CONSTANTS(X)                                       \
  X(success,              hipSuccess, 0)                               \
  X(no_device,            hipErrorNoDevice, 100)                       \
  X(invalid_device,       hipErrorInvalidDevice, 101)                  \
  X(not_capturing,        hipStreamCaptureStatusNone, 0)               \
  X(relaxed_capture,      hipStreamCaptureModeRelaxed, 2)              \
  X(multiprocessor_count, hipDeviceAttributeMultiprocessorCount, 63)   \
  X(copy_either_way,      hipMemcpyDefault, 4)

#define ATTNJIT_HIP_FUNCTIONS(X)                                                                              \
  X(init,             hipInit, (unsigned))                                                                    \
  X(device_count,     hipGetDeviceCount, (int*))                                                              \
  X(device_attribute, hipDeviceGetAttribute, (int*, int, int))                                                \
  X(get_device,       hipGetDevice, (int*))                                                                   \
  X(set_device,       hipSetDevice, (int))                                                                    \
  X(load_module,      hipModuleLoadData, (Handle*, const void*))                                              \
  X(unload_module,    hipModuleUnload, (Handle))                                                              \
  X(get_function,     hipModuleGetFunction, (Handle*, Handle, const char*))                                   \
  X(launch,           hipModuleLaunchKernel, (Handle, unsigned, unsigned, unsigned, unsigned, unsigned,       \
                                              unsigned, unsigned, Handle, void**, void**))                    \
  X(allocate,         hipMalloc, (void**, std::size_t))                                                       \
  X(free,             hipFree, (void*))                                                                       \
  X(allocate_async,   hipMallocAsync, (void**, std::size_t, Handle))                                          \
  X(free_async,       hipFreeAsync, (void*, Handle))                                                          \
  X(copy,             hipMemcpyAsync, (void*, const void*, std::size_t, int, Handle))                         \
  X(synchronize,      hipStreamSynchronize, (Handle))                                                         \
  X(capture_status,   hipStreamIsCapturing, (Handle, int*))                                                   \
  X(swap_capture_mode, hipThreadExchangeStreamCaptureMode, (int*))                                            \
  X(create_event,     hipEventCreate, (Handle*))                                                              \
  X(destroy_event,    hipEventDestroy, (Handle))                                                              \
  X(record_event,     hipEventRecord, (Handle, Handle))                                                       \
  X(query_event,      hipEventQuery, (Handle))                                                                \
  X(elapsed_time,     hipEventElapsedTime, (float*, Handle, Handle))
// clang-format on

/// HIP gives a device's properties as a struct, whose layout is different from HIP 6 on. Both layouts start with the
/// product's name.
struct PropertiesLayout {
  const char* function;
  std::size_t bytes;
  std::size_t architecture_at;
};

constexpr PropertiesLayout properties_since_6{"hipGetDevicePropertiesR0600", 1472, 1160};
constexpr PropertiesLayout properties_before_6{"hipGetDeviceProperties", 792, 396};

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define ATTNJIT_DECLARE(name, vendor_name, value) constexpr int name = value;
ATTNJIT_HIP_CONSTANTS(ATTNJIT_DECLARE)
#undef ATTNJIT_DECLARE

struct Api {
#define ATTNJIT_DECLARE(name, vendor_name, parameters) Status(*name) parameters = nullptr;
  ATTNJIT_HIP_FUNCTIONS(ATTNJIT_DECLARE)
#undef ATTNJIT_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)

  const char* (*error_name)(Status) = nullptr;
  Status (*properties)(void*, int) = nullptr;
  PropertiesLayout properties_layout = properties_since_6;
};

/// Returns the runtime's functions, loading them on first use. Throws DeviceError, with the cause, if there is no
/// usable runtime.
const Api& api();

/// Throws DeviceError unless `status` is success. `doing` follows the words "failed to" in the message.
void check(Status status, std::string_view doing);

/// Makes a GPU the thread's current device while this object lives.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  const Api& api_ = api();
  int ordinal_;
  int previous_ = 0;
};

/// While a graph is being captured, HIP forbids some calls on every thread. This object lifts that ban for its own
/// thread while it lives, for calls that have nothing to do with any graph.
class OutsideCapture {
 public:
  OutsideCapture() { api_.swap_capture_mode(&mode_); }
  ~OutsideCapture() { api_.swap_capture_mode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  const Api& api_ = api();
  int mode_ = relaxed_capture;
};

}  // namespace attnjit::hip
