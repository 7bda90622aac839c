// Stands in for libcuda and the driver's compiler, so that the runtime's paths can be tested without a GPU. Memory is
// the host's, a "binary" is its PTX behind the GPU's name, and launches only check that name. The second GPU is an
// older model.
//
// STAND_IN_VERSION, STAND_IN_COMPILER_VERSION and STAND_IN_CAPABILITY change what is reported, and the compiler refuses
// PTX that is too new for it. STAND_IN_NO_GPU hides the GPUs. STAND_IN_NESTED_STRIDES holds tensor maps to the letter
// of cuda.h. STAND_IN_TRACE prints launches and their tensor maps. STAND_IN_FAULT, STAND_IN_CRASH and
// STAND_IN_HANG_SECONDS make a stream fail in those ways.
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "runtime/cuda/driver.hpp"
#include "stand_in.hpp"

using namespace attnjit::cuda;

namespace {

constexpr Status invalid_value = 1;
constexpr Status out_of_memory = 2;
constexpr Status invalid_image = 200;
constexpr Status no_context = 201;
constexpr Status not_ready = 600;
// A context is the address of its device's number.
std::array<int, 2> devices{0, 1};
thread_local std::vector<Handle> contexts;
thread_local int capture_mode = 0;

int current() { return contexts.empty() ? -1 : *static_cast<int*>(contexts.back()); }
Status status_of(std::string_view function) { return stand_in()->fails(function) ? out_of_memory : success; }
Status in_context(std::string_view function) { return contexts.empty() ? no_context : status_of(function); }

// Makes something that has to be given back, unless the status is a failure.
template <class Make>
Status make(Status status, std::atomic<int>& count, Make work) {
  if (status != success) return status;
  ++count;
  work();
  return success;
}

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value == nullptr ? otherwise : std::stoi(value);
}

template <class T, class Given>
Status give(T* result, Given value, Status status = success) {
  *result = value;
  return status;
}

int driver_version() { return setting("STAND_IN_VERSION", 13000); }
int compiler_version() { return setting("STAND_IN_COMPILER_VERSION", driver_version()); }

void forbid_during_capture() {
  if (stand_in()->capturing != nullptr && capture_mode != relaxed_capture) stand_in()->capture_spoilt = true;
}

// PTX 8.n came with CUDA 12.n.
bool is_too_new(const std::string& ptx) {
  const std::size_t at = ptx.find(".version 8.");
  return at != std::string::npos && 12000 + 10 * (ptx[at + std::strlen(".version 8.")] - '0') > compiler_version();
}

int capability_of(int device) { return device == 0 ? setting("STAND_IN_CAPABILITY", 90) : 80; }
std::string& job_of(Handle job) { return *static_cast<std::string*>(job); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, performance-no-int-to-ptr): the names and types are NVIDIA's.
extern "C" {

StandIn* stand_in() {
  static StandIn state;
  return &state;
}

Status cuInit(unsigned) { return setting("STAND_IN_NO_GPU", 0) != 0 ? no_device : status_of(__func__); }
Status cuDriverGetVersion(int* version) { return give(version, driver_version()); }
Status cuGetErrorName(Status, const char** text) { return give(text, "CUDA_ERROR_PLANTED"); }
Status cuGetErrorString(Status, const char** text) { return give(text, "a planted error"); }
Status cuDeviceGetCount(int* count) { return give(count, 2, status_of(__func__)); }
Status cuDeviceGet(int* device, int ordinal) { return give(device, ordinal, status_of(__func__)); }

Status cuDeviceGetName(char* name, int size, int) {
  std::snprintf(name, size, "Stand-in GPU");
  return status_of(__func__);
}

Status cuDeviceGetAttribute(int* value, int which, int device) {
  const int capability = capability_of(device);
  if (which == capability_major) return give(value, capability / 10);
  if (which == capability_minor) return give(value, capability % 10);
  return give(value, which == multiprocessor_count ? 132 : 227 * 1024, status_of(__func__));
}

Status cuDevicePrimaryCtxRetain(Handle* context, int device) {
  const Status status = status_of(__func__);
  return give(context, status == success ? &devices.at(device) : nullptr, status);
}

Status cuCtxGetDevice(int* device) { return give(device, current(), in_context(__func__)); }
Status cuCtxGetCurrent(Handle* context) {
  return give(context, contexts.empty() ? nullptr : contexts.back(), status_of(__func__));
}
Status cuCtxGetId(Handle, unsigned long long* id) { return give(id, current(), in_context(__func__)); }

Status cuCtxPushCurrent_v2(Handle context) {
  const Status status = status_of(__func__);
  if (status == success) contexts.push_back(context);
  return status;
}

Status cuCtxSetCurrent(Handle context) { return cuCtxPushCurrent_v2(context); }

Status cuCtxPopCurrent_v2(Handle*) {
  contexts.pop_back();
  return success;
}

Status cuLibraryLoadData(Handle* library, const void* code, int*, void**, unsigned, int*, void**, unsigned) {
  const std::string_view text = static_cast<const char*>(code);
  const bool whole = text.ends_with("ret;\n}\n") || text.starts_with("\177ELF");
  return make(whole ? status_of(__func__) : invalid_image, stand_in()->modules,
              [&] { *library = new std::string(text); });
}

Status cuLibraryUnload(Handle library) {
  forbid_during_capture();
  delete &job_of(library);
  --stand_in()->modules;
  return success;
}

Status cuLibraryGetKernel(Handle* kernel, Handle library, const char*) {
  return give(kernel, library, status_of(__func__));
}
Status cuKernelGetFunction(Handle* function, Handle kernel) { return give(function, kernel, in_context(__func__)); }
Status cuKernelSetAttribute(int, int, Handle, int) { return status_of(__func__); }

Status cuLaunchKernelEx(const attnjit::cuda::LaunchConfig* config, Handle kernel, void**, void**) {
  if (setting("STAND_IN_TRACE", 0) != 0) {
    std::fprintf(stderr, "launch %u x %u with %u bytes and %u attribute(s)\n", config->grid[0], config->block[0],
                 config->shared_bytes, config->attribute_count);
  }
  if (config->attribute_count > 0 && stand_in()->captures(config->stream) && driver_version() < 12030)
    return invalid_value;
  stand_in()->early_starts += static_cast<int>(config->attribute_count);
  stand_in()->device_of_last_launch = current();
  const std::string& binary = job_of(kernel);
  const bool fits =
      !binary.starts_with("--") || binary.starts_with("--gpu-name=sm_" + std::to_string(capability_of(current())));
  return fits ? in_context(__func__) : invalid_image;
}

Status cuTensorMapEncodeTiled(Handle, int, std::uint32_t rank, void* address, const std::uint64_t* sizes,
                              const std::uint64_t* strides, const std::uint32_t* box, const std::uint32_t*, int, int,
                              int, int) {
  for (std::uint32_t axis = 1; axis < rank && setting("STAND_IN_NESTED_STRIDES", 0) != 0; ++axis) {
    if (strides[axis - 1] < sizes[axis - 1] * (axis == 1 ? 2 : strides[axis - 2])) return invalid_value;
  }
  // The first page is never real memory, so a map of it only probes the driver, and is left out of the trace.
  if (setting("STAND_IN_TRACE", 0) == 0 || reinterpret_cast<std::uintptr_t>(address) < 4096)
    return in_context(__func__);
  std::fputs("launch's map:", stderr);
  for (std::uint32_t axis = 0; axis < rank; ++axis)
    std::fprintf(stderr, " %u of %lu by %lu;", box[axis], sizes[axis], axis == 0 ? 2 : strides[axis - 1]);
  std::fputc('\n', stderr);
  return in_context(__func__);
}

Status cuMemAlloc_v2(DeviceAddress* address, std::size_t bytes) {
  return make(in_context(__func__), stand_in()->held,
              [&] { *address = reinterpret_cast<DeviceAddress>(std::malloc(bytes)); });
}

Status cuMemFree_v2(DeviceAddress address) {
  std::free(reinterpret_cast<void*>(address));
  --stand_in()->held;
  return success;
}

Status cuMemAllocAsync(DeviceAddress* address, std::size_t bytes, Handle) { return cuMemAlloc_v2(address, bytes); }
Status cuMemFreeAsync(DeviceAddress address, Handle) { return cuMemFree_v2(address); }

Status cuMemcpyAsync(DeviceAddress to, DeviceAddress from, std::size_t bytes, Handle) {
  std::memcpy(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  return in_context(__func__);
}

Status cuStreamSynchronize(Handle) {
  if (setting("STAND_IN_CRASH", 0) != 0) std::abort();
  std::this_thread::sleep_for(std::chrono::seconds(setting("STAND_IN_HANG_SECONDS", 0)));
  constexpr Status illegal_address = 700;
  return setting("STAND_IN_FAULT", 0) != 0 ? illegal_address : in_context(__func__);
}
Status cuStreamIsCapturing(Handle stream, int* status) {
  return give(status, stand_in()->captures(stream) ? 1 : not_capturing, in_context(__func__));
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return success;
}

Status cuEventCreate(Handle* event, unsigned) {
  return make(in_context(__func__), stand_in()->held, [&] { *event = &devices; });
}

Status cuEventDestroy_v2(Handle) {
  --stand_in()->held;
  return success;
}

Status cuEventQuery(Handle) {
  forbid_during_capture();
  return stand_in()->busy ? not_ready : success;
}

Status cuEventRecord(Handle, Handle) { return in_context(__func__); }
Status cuEventElapsedTime(float* milliseconds, Handle, Handle) { return give(milliseconds, 1.0F, status_of(__func__)); }

Status nvPTXCompilerGetVersion(unsigned* major, unsigned* minor) {
  *major = compiler_version() / 1000;
  return give(minor, compiler_version() % 1000 / 10);
}

Status nvPTXCompilerCreate(Handle* job, std::size_t size, const char* ptx) {
  return make(status_of(__func__), stand_in()->held, [&] { *job = new std::string(ptx, size); });
}

Status nvPTXCompilerDestroy(Handle* job) {
  delete &job_of(*job);
  --stand_in()->held;
  return success;
}

Status nvPTXCompilerCompile(Handle job, int, const char* const* options) {
  const Status status = is_too_new(job_of(job)) ? invalid_value : status_of(__func__);
  job_of(job) = status == success ? options[0] + job_of(job) : "a planted error";
  ++stand_in()->compiles;
  return status;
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
