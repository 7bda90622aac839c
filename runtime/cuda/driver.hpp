// The part of the CUDA driver API that attnjit uses, declared here and loaded with dlopen on first use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace attnjit::cuda {

using Status = int;
/// Stands for any of the driver's opaque pointer types.
using Handle = void*;
using DeviceAddress = unsigned long long;

/// This has the layout of a CUlaunchAttribute whose value is an integer.
struct LaunchAttribute {
  int id = 0;
  alignas(8) std::array<int, 16> value{};
};

/// This has the layout of CUlaunchConfig.
struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Handle stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Each row gives attnjit's name and then the vendor's, so that a test can check the table against cuda.h.
// clang-format off
#define ATTNJIT_CUDA_CONSTANTS(X)                                                  \
  X(success,                   CUDA_SUCCESS, 0)                                    \
  X(no_device,                 CUDA_ERROR_NO_DEVICE, 100)                          \
  X(multiprocessor_count,      CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16)       \
  X(capability_major,          CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75)   \
  X(capability_minor,          CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76)   \
  X(shared_bytes_per_block,    CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 97) \
  X(dynamic_shared_limit,      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
  X(may_start_early,           CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6) \
  X(not_capturing,             CU_STREAM_CAPTURE_STATUS_NONE, 0)                   \
  X(relaxed_capture,           CU_STREAM_CAPTURE_MODE_RELAXED, 2)                  \
  X(untimed_event,             CU_EVENT_DISABLE_TIMING, 2)                         \
  X(map_of_uint16,             CU_TENSOR_MAP_DATA_TYPE_UINT16, 1)                  \
  X(map_not_interleaved,       CU_TENSOR_MAP_INTERLEAVE_NONE, 0)                   \
  X(map_swizzle_32,            CU_TENSOR_MAP_SWIZZLE_32B, 1)                       \
  X(map_swizzle_64,            CU_TENSOR_MAP_SWIZZLE_64B, 2)                       \
  X(map_swizzle_128,           CU_TENSOR_MAP_SWIZZLE_128B, 3)                      \
  X(map_promote_128,           CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 2)              \
  X(map_fill_zeros,            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE, 0)

#define ATTNJIT_CUDA_FUNCTIONS(X)                                                                              \
  X(init,                 cuInit, (unsigned))                                                                  \
  X(get_version,          cuDriverGetVersion, (int*))                                                          \
  X(error_name,           cuGetErrorName, (Status, const char**))                                              \
  X(error_string,         cuGetErrorString, (Status, const char**))                                            \
  X(device_count,         cuDeviceGetCount, (int*))                                                            \
  X(get_device,           cuDeviceGet, (int*, int))                                                            \
  X(device_name,          cuDeviceGetName, (char*, int, int))                                                  \
  X(device_attribute,     cuDeviceGetAttribute, (int*, int, int))                                              \
  X(retain_primary,       cuDevicePrimaryCtxRetain, (Handle*, int))                                            \
  X(current_context,      cuCtxGetCurrent, (Handle*))                                                          \
  X(context_id,           cuCtxGetId, (Handle, unsigned long long*))                                           \
  X(current_device,       cuCtxGetDevice, (int*))                                                              \
  X(set_context,          cuCtxSetCurrent, (Handle))                                                           \
  X(push_context,         cuCtxPushCurrent_v2, (Handle))                                                       \
  X(pop_context,          cuCtxPopCurrent_v2, (Handle*))                                                       \
  X(load_library,         cuLibraryLoadData, (Handle*, const void*, int*, void**, unsigned, int*, void**, unsigned)) \
  X(unload_library,       cuLibraryUnload, (Handle))                                                           \
  X(get_kernel,           cuLibraryGetKernel, (Handle*, Handle, const char*))                                  \
  X(get_function,         cuKernelGetFunction, (Handle*, Handle))                                              \
  X(set_kernel_attribute, cuKernelSetAttribute, (int, int, Handle, int))                                       \
  X(launch,               cuLaunchKernelEx, (const LaunchConfig*, Handle, void**, void**))                     \
  X(encode_tensor_map,    cuTensorMapEncodeTiled, (Handle, int, std::uint32_t, void*, const std::uint64_t*,    \
                                                   const std::uint64_t*, const std::uint32_t*,                 \
                                                   const std::uint32_t*, int, int, int, int))                  \
  X(allocate,             cuMemAlloc_v2, (DeviceAddress*, std::size_t))                                        \
  X(free,                 cuMemFree_v2, (DeviceAddress))                                                       \
  X(allocate_async,       cuMemAllocAsync, (DeviceAddress*, std::size_t, Handle))                              \
  X(free_async,           cuMemFreeAsync, (DeviceAddress, Handle))                                             \
  X(copy,                 cuMemcpyAsync, (DeviceAddress, DeviceAddress, std::size_t, Handle))                  \
  X(synchronize,          cuStreamSynchronize, (Handle))                                                       \
  X(capture_status,       cuStreamIsCapturing, (Handle, int*))                                                 \
  X(swap_capture_mode,    cuThreadExchangeStreamCaptureMode, (int*))                                           \
  X(create_event,         cuEventCreate, (Handle*, unsigned))                                                  \
  X(destroy_event,        cuEventDestroy_v2, (Handle))                                                         \
  X(record_event,         cuEventRecord, (Handle, Handle))                                                     \
  X(query_event,          cuEventQuery, (Handle))                                                              \
  X(elapsed_time,         cuEventElapsedTime, (float*, Handle, Handle))

#define ATTNJIT_PTX_COMPILER_FUNCTIONS(X)                                             \
  X(get_version, nvPTXCompilerGetVersion, (unsigned*, unsigned*))                     \
  X(create,      nvPTXCompilerCreate, (Handle*, std::size_t, const char*))            \
  X(destroy,     nvPTXCompilerDestroy, (Handle*))                                     \
  X(compile,     nvPTXCompilerCompile, (Handle, int, const char* const*))             \
  X(binary_size, nvPTXCompilerGetCompiledProgramSize, (Handle, std::size_t*))         \
  X(binary,      nvPTXCompilerGetCompiledProgram, (Handle, void*))                    \
  X(log_size,    nvPTXCompilerGetErrorLogSize, (Handle, std::size_t*))                \
  X(log,         nvPTXCompilerGetErrorLog, (Handle, char*))
// clang-format on

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parts of declarations.
#define ATTNJIT_DECLARE(name, vendor_name, value) constexpr int name = value;
ATTNJIT_CUDA_CONSTANTS(ATTNJIT_DECLARE)
#undef ATTNJIT_DECLARE

#define ATTNJIT_DECLARE_FUNCTION(name, vendor_name, parameters) Status(*name) parameters = nullptr;
// NOLINTEND(bugprone-macro-parentheses)

struct Driver {
  ATTNJIT_CUDA_FUNCTIONS(ATTNJIT_DECLARE_FUNCTION)

  /// The newest version of CUDA that the driver supports, as 10 · major + minor.
  int cuda_version = 0;
};

/// Returns the driver's functions, loading them on first use. Throws DeviceError, with the cause, if there is no usable
/// driver.
const Driver& driver();

[[noreturn]] void report_failure(Status status, std::string_view doing);

/// Throws DeviceError unless `status` is success. `doing` follows the words "failed to" in the message.
inline void check(Status status, std::string_view doing) {
  if (status != success) report_failure(status, doing);
}

}  // namespace attnjit::cuda
