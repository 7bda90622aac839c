// The C ABI. docs/c.md explains how to use it, and the C++ headers say what each field and each tensor means.
//
// Every struct starts with a field `size`, which must be set to its `sizeof`, and zero is the default of every other
// field. So a program built with an older header keeps working, and one built with a newer header is refused only if it
// uses a field that this library lacks.
#ifndef ATTNJIT_H
#define ATTNJIT_H

// NOLINTBEGIN: this is C.
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The result of a call: ATTNJIT_OK or one of the errors below. After a failure, `attnjit_last_error` gives the cause.
/// No function throws.
typedef int32_t attnjit_status;
enum { ATTNJIT_OK, ATTNJIT_USAGE_ERROR, ATTNJIT_DEVICE_ERROR, ATTNJIT_INTERNAL_ERROR, ATTNJIT_OUT_OF_HOST_MEMORY };

enum {
  ATTNJIT_F16 = 1,
  ATTNJIT_BF16,
  ATTNJIT_F32,
  ATTNJIT_E4M3,
  ATTNJIT_E4M3FNUZ,
  ATTNJIT_I32,
  ATTNJIT_I64,
  ATTNJIT_BOOL,
  ATTNJIT_E5M2,
  ATTNJIT_I8
};

enum { ATTNJIT_FORWARD, ATTNJIT_BACKWARD };

typedef struct attnjit_device attnjit_device;
typedef struct attnjit_plan attnjit_plan;
/// A block of memory that the library has allocated. It lives until it is passed to `attnjit_buffer_free`.
typedef struct attnjit_buffer attnjit_buffer;

/// One named tensor of a call. A call takes an array of these in any order, and reads the configuration's types and
/// head dims from them.
typedef struct attnjit_tensor {
  size_t size;
  /// The name of the tensor's field in the C++ structs, except that `dout` is "do". A tensor that a score or mask
  /// function indexes has the name used in that function, and its gradient has "d" before that name.
  const char* name;
  void* data;
  int32_t dtype;
  int32_t rank;
  const int64_t* shape;
  /// The strides, counted in elements, or null if the tensor is contiguous.
  const int64_t* strides;
} attnjit_tensor;

/// What to compute, as in the C++ `Config`. A null pointer to this struct stands for all the defaults.
typedef struct attnjit_config {
  size_t size;
  int32_t causal;
  int32_t top_left;
  /// Points to the window's left and right sizes, or is null if there is no window.
  const int32_t* window;
  int32_t chunk;
  int32_t block_size;
  const float* scale;
  float softcap;
  float dropout;
  const char* score_function;
  const char* mask_function;
  int32_t deterministic;
  int32_t batch_invariant;
  /// The parts of the schedule to fix, such as "kind=cooperative, block_m=64", or null to leave it open.
  const char* schedule;
  /// The number of keys that each entry of the tensor "key_indices" names. 0 stands for 1.
  int64_t index_block;
} attnjit_config;

/// What a call needs besides its tensors, as in the C++ `RunOptions`. A null pointer to this struct stands for all the
/// defaults.
typedef struct attnjit_run_options {
  size_t size;
  void* stream;
  void* workspace;
  size_t workspace_size;
  uint64_t seed;
  uint64_t offset;
  /// The number of multiprocessors that this call leaves to other work, on top of the device's own margin.
  int64_t multiprocessor_margin;
} attnjit_run_options;

/// How to open a device, as in the C++ `DeviceOptions`. A null pointer to this struct stands for all the defaults.
typedef struct attnjit_device_options {
  size_t size;
  const char* target;
  /// Points to the number of multiprocessors to leave to other work, or is null for the default.
  const int32_t* multiprocessor_margin;
} attnjit_device_options;

/// A description of an open device. Its strings live until the device is closed.
typedef struct attnjit_device_info {
  size_t size;
  const char* name;
  const char* model;
  const char* target;
  int32_t multiprocessors;
  int32_t simulated;
} attnjit_device_info;

/// Returns the library's version as "major.minor.patch".
const char* attnjit_version(void);
/// Returns the message of this thread's latest failure. The next failure on the thread overwrites it.
const char* attnjit_last_error(void);

/// Opens "cuda:N", "hip:N" or "sim:TARGET". A null name opens the default device, and with a null target code is
/// generated for the device's own architecture.
attnjit_status attnjit_device_open(const char* name, const char* target, attnjit_device** device);
attnjit_status attnjit_device_open_with(const char* name, const attnjit_device_options* options,
                                        attnjit_device** device);
void attnjit_device_close(attnjit_device* device);
/// Fills `info`, whose `size` the caller must have set.
attnjit_status attnjit_device_get_info(const attnjit_device* device, attnjit_device_info* info);
/// Makes a buffer of text with the name of one device on each line.
attnjit_status attnjit_list_devices(attnjit_buffer** names);

/// Makes a buffer of device memory.
attnjit_status attnjit_allocate(const attnjit_device* device, size_t bytes, attnjit_buffer** buffer);
// These two copy to and from device memory. Each waits for the work already on `stream`, and returns when its copy is
// complete.
attnjit_status attnjit_upload(const attnjit_device* device, void* to, const void* from, size_t bytes, void* stream);
attnjit_status attnjit_download(const attnjit_device* device, void* to, const void* from, size_t bytes, void* stream);
/// Waits for `stream`, and fails if a kernel on it did.
attnjit_status attnjit_synchronize(const attnjit_device* device, void* stream);

/// Returns a buffer's address. A buffer from `attnjit_allocate` is in device memory. Any other is in host memory, and
/// is followed by a zero byte so that text can be read as a C string.
void* attnjit_buffer_data(const attnjit_buffer* buffer);
size_t attnjit_buffer_size(const attnjit_buffer* buffer);
void attnjit_buffer_free(attnjit_buffer* buffer);

/// Returns ATTNJIT_OK if the pass would take these arguments; otherwise `attnjit_last_error` says why it wouldn't. It
/// compiles nothing. In this and every other function that runs no kernel, a tensor's `data` may be null, which stands
/// for an aligned address.
attnjit_status attnjit_supports(const attnjit_device* device, int32_t pass, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count);

// The next five functions put their work on a stream. Each compiles its kernels the first time that they are needed.
attnjit_status attnjit_forward(const attnjit_device* device, const attnjit_config* config,
                               const attnjit_tensor* tensors, size_t count, const attnjit_run_options* options);
attnjit_status attnjit_backward(const attnjit_device* device, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count, const attnjit_run_options* options);
/// Works out which blocks the mask hides, and writes the result to the tensor named "found_block_mask".
attnjit_status attnjit_find_block_mask(const attnjit_device* device, const attnjit_config* config,
                                       const attnjit_tensor* tensors, size_t count, const attnjit_run_options* options);
attnjit_status attnjit_merge(const attnjit_device* device, const attnjit_tensor* tensors, size_t count, void* stream);
attnjit_status attnjit_append(const attnjit_device* device, const attnjit_tensor* tensors, size_t count,
                              int32_t interleaved, void* stream);

/// Compiles a plan, which can then run on any tensors of the same problem class as these, whatever their lengths.
attnjit_status attnjit_plan_compile(const attnjit_device* device, int32_t pass, const attnjit_config* config,
                                    const attnjit_tensor* tensors, size_t count, attnjit_plan** plan);
/// Gives the bytes of workspace that `attnjit_plan_run` needs for tensors of these shapes.
attnjit_status attnjit_plan_workspace_size(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                           size_t* bytes);
/// Does the same for a run with the multiprocessor margin that these options have.
attnjit_status attnjit_plan_workspace_size_with(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                                const attnjit_run_options* options, size_t* bytes);
/// Puts the plan's work on the stream. It never compiles, allocates device memory or synchronises, so a graph can
/// capture it.
attnjit_status attnjit_plan_run(const attnjit_plan* plan, const attnjit_tensor* tensors, size_t count,
                                const attnjit_run_options* options);
/// Returns the plan's schedule as text, which lives until the plan is freed.
const char* attnjit_plan_schedule(const attnjit_plan* plan);
void attnjit_plan_free(attnjit_plan* plan);

/// Compiles, on all cores, every plan that a call needs if its tensors are like these but have at most as many
/// sequences, queries and keys. The call is append if there is a "new_k" but no "o", merge if there is an "o_a" but no
/// "q", and otherwise backward or forward as for `attnjit_tune`. Only append reads `interleaved`, and only the passes
/// `config`.
attnjit_status attnjit_warm(const attnjit_device* device, const attnjit_config* config, const attnjit_tensor* tensors,
                            size_t count, int32_t interleaved);

/// Searches for the fastest schedule, adds it to the tuning file, and gives it as text in `schedule`. It tunes backward
/// if a tensor is named "do", and otherwise forward. A `max_trials` of 0 stands for the default, 64.
attnjit_status attnjit_tune(const attnjit_device* device, const attnjit_config* config, const attnjit_tensor* tensors,
                            size_t count, int32_t max_trials, void* stream, attnjit_buffer** schedule);

/// Generates a pass's code for a target without running it, so it needs no GPU. `form` is "text" (PTX or LLVM IR),
/// "ir", "isa" or "binary".
attnjit_status attnjit_generate(const char* target, int32_t pass, const attnjit_config* config,
                                const attnjit_tensor* tensors, size_t count, const char* form, attnjit_buffer** code);

/// Writes a bundle of every plan that this process has needed so far, compiled for each of `count` targets. `tuned_for`
/// names the model of GPU whose tuned schedules to use, or is null for the default schedules.
attnjit_status attnjit_write_bundle(const char* file, const char* const* targets, size_t count, const char* tuned_for);
/// Makes later plans come from this bundle if it has them. A bundle is code, so load only those that you trust.
attnjit_status attnjit_load_bundle(const char* file);
/// If `allowed` is 0, needing a plan that is neither in memory nor in a bundle becomes an error.
attnjit_status attnjit_allow_compiling(int32_t allowed);

/// Describes the disk cache as text. The first line is its folder, and each later line has an entry's key and
/// description.
attnjit_status attnjit_list_cache(attnjit_buffer** lines);
attnjit_status attnjit_clear_cache(void);

#ifdef __cplusplus
}
#endif
// NOLINTEND

#endif
