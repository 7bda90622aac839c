// Stands in for libcuda and the driver's compiler, so that the runtime's paths can be tested without a GPU. Memory is
// the host's, a "binary" is its PTX behind a mark, and launches do nothing.
//
// STAND_IN_FAIL names a function that fails. STAND_IN_VERSION and STAND_IN_CAPABILITY change what is reported.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

#include "runtime/cuda/driver.hpp"

using namespace attnjit::cuda;

namespace {

constexpr Status out_of_memory = 2;
constexpr Status invalid_image = 200;
constexpr Status no_context = 201;
constexpr std::string_view mark = "binary of ";

thread_local int contexts = 0;

Status status_of(std::string_view function) {
  static const char* const failing = std::getenv("STAND_IN_FAIL");
  return failing != nullptr && function == failing ? out_of_memory : success;
}

Status in_context(std::string_view function) { return contexts > 0 ? status_of(function) : no_context; }

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

template <class T, class Given>
Status give(T* result, Given value, Status status = success) {
  *result = value;
  return status;
}

std::string& job_of(Handle job) { return *static_cast<std::string*>(job); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr): the names and types are NVIDIA's.
extern "C" {

Status cuInit(unsigned) { return status_of(__func__); }
Status cuDriverGetVersion(int* version) { return give(version, setting("STAND_IN_VERSION", 13000)); }
Status cuGetErrorName(Status, const char** text) { return give(text, "CUDA_ERROR_PLANTED"); }
Status cuGetErrorString(Status, const char** text) { return give(text, "a planted error"); }
Status cuDeviceGetCount(int* count) { return give(count, 1, status_of(__func__)); }
Status cuDeviceGet(int* device, int ordinal) { return give(device, ordinal, status_of(__func__)); }

Status cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Stand-in GPU");
  return status_of(__func__);
}

Status cuDeviceGetAttribute(int* value, int which, int) {
  const int capability = setting("STAND_IN_CAPABILITY", 90);
  if (which == capability_major) return give(value, capability / 10);
  if (which == capability_minor) return give(value, capability % 10);
  return give(value, which == multiprocessor_count ? 132 : 227 * 1024, status_of(__func__));
}

Status cuDevicePrimaryCtxRetain(Handle* context, int) { return give(context, &contexts, status_of(__func__)); }
Status cuCtxGetDevice(int* device) { return give(device, 0, in_context(__func__)); }
Status cuCtxGetCurrent(Handle* context) { return give(context, contexts > 0 ? &contexts : nullptr); }
Status cuCtxGetId(Handle, unsigned long long* id) { return give(id, 1U, in_context(__func__)); }
Status cuCtxSetCurrent(Handle) { return give(&contexts, 1, status_of(__func__)); }
Status cuCtxPushCurrent_v2(Handle) { return give(&contexts, contexts + 1, status_of(__func__)); }
Status cuCtxPopCurrent_v2(Handle*) { return give(&contexts, contexts - 1); }

Status cuLibraryLoadData(Handle* library, const void* code, int*, void**, unsigned, int*, void**, unsigned) {
  const bool whole = std::string_view(static_cast<const char*>(code)).ends_with("ret;\n}\n");
  return give(library, &contexts, whole ? status_of(__func__) : invalid_image);
}

Status cuLibraryUnload(Handle) { return success; }
Status cuLibraryGetKernel(Handle* kernel, Handle library, const char*) {
  return give(kernel, library, status_of(__func__));
}
Status cuKernelGetFunction(Handle* function, Handle kernel) { return give(function, kernel, in_context(__func__)); }
Status cuKernelSetAttribute(int, int, Handle, int) { return status_of(__func__); }

Status cuLaunchKernelEx(const attnjit::cuda::LaunchConfig*, Handle, void**, void**) { return in_context(__func__); }

Status cuTensorMapEncodeTiled(Handle, int, std::uint32_t, void*, const std::uint64_t*, const std::uint64_t*,
                              const std::uint32_t*, const std::uint32_t*, int, int, int, int) {
  return in_context(__func__);
}

Status cuMemAlloc_v2(DeviceAddress* address, std::size_t bytes) {
  return give(address, reinterpret_cast<DeviceAddress>(std::malloc(bytes)), in_context(__func__));
}

Status cuMemFree_v2(DeviceAddress address) {
  std::free(reinterpret_cast<void*>(address));
  return success;
}

Status cuMemAllocAsync(DeviceAddress* address, std::size_t bytes, Handle) { return cuMemAlloc_v2(address, bytes); }
Status cuMemFreeAsync(DeviceAddress address, Handle) { return cuMemFree_v2(address); }

Status cuMemcpyAsync(DeviceAddress to, DeviceAddress from, std::size_t bytes, Handle) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  return in_context(__func__);
}

Status cuStreamSynchronize(Handle) { return in_context(__func__); }
Status cuEventCreate(Handle* event, unsigned) { return give(event, &contexts, in_context(__func__)); }
Status cuEventDestroy_v2(Handle) { return success; }
Status cuEventRecord(Handle, Handle) { return in_context(__func__); }
Status cuEventElapsedTime(float* milliseconds, Handle, Handle) { return give(milliseconds, 1.0F); }

Status nvPTXCompilerCreate(Handle* job, std::size_t size, const char* ptx) {
  return give(job, new std::string(std::string(mark).append(ptx, size)));
}

Status nvPTXCompilerDestroy(Handle* job) {
  delete &job_of(*job);
  return success;
}

Status nvPTXCompilerCompile(Handle job, int, const char* const*) {
  if (status_of(__func__) != success) job_of(job) = "a planted error";
  return status_of(__func__);
}

Status nvPTXCompilerGetCompiledProgramSize(Handle job, std::size_t* size) { return give(size, job_of(job).size()); }

Status nvPTXCompilerGetCompiledProgram(Handle job, void* binary) {
  job_of(job).copy(static_cast<char*>(binary), job_of(job).size());
  return success;
}

Status nvPTXCompilerGetErrorLogSize(Handle job, std::size_t* size) {
  return nvPTXCompilerGetCompiledProgramSize(job, size);
}
Status nvPTXCompilerGetErrorLog(Handle job, char* log) { return nvPTXCompilerGetCompiledProgram(job, log); }
}
// NOLINTEND(readability-identifier-naming, performance-no-int-to-ptr)
