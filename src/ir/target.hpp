// The table of targets says what each GPU architecture offers, and how much of it.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

#include "attnjit/dtype.hpp"
#include "attnjit/target.hpp"

namespace attnjit::ir {

/// One ability that a target has or lacks. Code tests the feature that it depends on, and never one that merely comes
/// with it on today's GPUs. A target leaves out an ability that its hardware has if no kernel uses it there.
enum class Feature : std::uint8_t {
  /// The operations that every target has.
  core,

  // Arithmetic.
  /// A hyperbolic tangent in one instruction, good to 11 bits.
  tanh,
  /// Rounding two floats to a pair of f16 or bf16 at once. Without it, only f16 has a conversion, one number at a time.
  paired_conversions,
  /// An instruction for that in bf16. Without it, the compiler spends about eleven on each pair.
  fast_bf16,
  /// Conversions to and from the 8-bit float `TargetInfo::fp8`, without which no matrix instruction can take that type.
  fp8,
  /// Adding, multiplying or fusing two pairs of floats in one instruction (f32x2).
  paired_floats,
  /// Special-function units that keep pace with the matrix units at head dim 128, where those are Blackwell's.
  fast_exponentials,

  // Matrix instructions.
  /// NVIDIA's matrix instruction for one warp (mma.sync).
  mma,
  /// Its forms that take four registers of A instead of two, which are the only ones for types other than f16.
  deep_mma,
  /// NVIDIA's asynchronous matrix instruction for four warps.
  wgmma,
  /// Blackwell's tensor memory, and the matrix instructions that one thread starts on it (tcgen05).
  tensor_memory,
  /// The matrix instructions of AMD's CDNA.
  mfma,
  /// The MFMA on 16-bit floats with a depth of 32 instead of 16.
  deep_mfma,
  /// The matrix instructions of AMD's RDNA, in one of two forms. Either the halves of a warp each hold half of the
  /// operands, as on gfx12, or both hold all of them, as on gfx11.
  wmma,
  halved_wmma,
  doubled_wmma,
  /// A matrix instruction on fp8 for one warp, which NVIDIA's compiler gained later than the one for a warpgroup.
  warp_fp8,

  // Global memory.
  /// Copies from global to shared memory in which each lane moves up to 16 bytes to its own address (cp.async).
  async_copies,
  /// A hint on an asynchronous copy that L2 should evict its data first.
  eviction_hints,
  /// Loads that fill shared memory a warp at a time, with 4 bytes from each lane side by side (AMD's loads to LDS).
  warp_loads,
  /// Loads that fill shared memory a warp at a time, with 16 bytes from each lane.
  wide_warp_loads,
  /// The Tensor Memory Accelerator, which copies whole tiles between global and shared memory for a single thread.
  tma,
  /// Asking for a line of global memory to be brought into L2.
  prefetches,
  /// Atomic adds of four floats at once.
  vector_atomics,
  /// Atomic adds of a pair of bf16.
  bf16_atomics,

  // Shared memory.
  /// Reading 8×8 matrices from shared memory into the fragments of a matrix instruction (ldmatrix).
  matrix_loads,
  /// Writing 8×8 matrices from fragments to shared memory (stmatrix).
  store_matrix,
  /// AMD's read from LDS that transposes 16-bit elements.
  transposing_reads,
  /// The fence between a thread's own accesses to shared memory and those of TMA and wgmma (fence.proxy.async).
  proxy_fences,

  // Cooperation between lanes, warps and kernels.
  /// A shuffle in which each lane names the lane that it reads.
  indexed_shuffles,
  /// Choosing one lane of a warp to act for it (elect.sync).
  election,
  /// Numbered barriers for part of a block, at which a warp can also arrive without waiting.
  named_barriers,
  /// Barriers in shared memory that count both arrivals and copied bytes (mbarrier).
  transaction_barriers,
  /// Moving registers from one warpgroup to another while a kernel runs (setmaxnreg).
  register_reallocation,
  /// Hints to the compiler on the order of instructions, and priorities of warps.
  scheduling,
  /// Starting a kernel before the one ahead of it in the stream has ended (programmatic dependent launch).
  early_start,
  /// Groups of blocks that run at the same time, and can reach each other's shared memory and mbarriers.
  clusters,
  /// Counters in global memory through which one block tells another that its writes are visible.
  signals,
};

/// A set of features, with one bit for each.
using FeatureSet = std::uint64_t;

constexpr FeatureSet feature_set(std::initializer_list<Feature> features) {
  FeatureSet set = 0;
  for (const Feature feature : features) set |= FeatureSet{1} << static_cast<int>(feature);
  return set;
}

/// Whose compiler and driver a target's code goes through. What the hardware can do is a `Feature` instead.
enum class Vendor : std::uint8_t { nvidia, amd };

/// One row of the table of targets. The defaults are those of NVIDIA's GPUs.
struct TargetInfo {
  std::string_view name;
  /// Other names that users may give for the target, separated by spaces.
  std::string_view aliases;
  /// The most shared memory that one block can have.
  int shared_bytes = 0;
  FeatureSet features = 0;

  // These three are for NVIDIA's targets, and each is written as 10 · major + minor. They are the compute capability,
  // the oldest version of PTX that knows the target, and the CUDA release that introduced that version.
  int capability = 0;
  int ptx_version = 0;
  int cuda_version = 0;
  /// Whether GPUs of a later compute capability can run the target's code.
  bool forward_compatible = true;
  /// How many more registers a thread needs on this target than on its vendor's others, for the same kernel. It matters
  /// to a default schedule that otherwise takes every register.
  int extra_registers = 0;
  /// Another target whose code runs on the same GPUs. Its bundles and tunings serve where this one has none.
  std::string_view portable{};
  /// False if none of the target's code has run on a GPU of its kind, nor has code that is the same.
  bool is_proved = true;
  /// For forward and for backward, whether schedules that have never met hardware are kept from being defaults. Only a
  /// device's own copy of a row sets this.
  std::array<bool, 2> withholds_unproved{};

  Vendor vendor = Vendor::nvidia;
  /// The number of lanes in a warp.
  int lanes = 32;
  int registers_per_thread = 255;
  int registers_per_block = 65536;
  int threads_per_block = 1024;
  /// The number of banks of shared memory, each of which is four bytes wide.
  int banks = 32;
  /// The number of dies that have an L2 cache of their own. The GPU deals blocks to them in turn.
  int chiplets = 1;
  /// The one 8-bit float that `Feature::fp8` is for.
  DType fp8 = DType::e4m3;
  /// Whether matmuls on 16-bit floats take subnormal numbers for zero.
  bool flushes_subnormals = false;
  /// Whether a wait for copies counts the instructions that are still running, instead of committed groups of them.
  bool waits_count_instructions = false;
  /// Whether shared memory serves reads of 16 bytes to interleaved sets of lanes, instead of to neighbouring lanes.
  bool interleaves_wide_reads = false;

  bool has(Feature feature) const { return (features & feature_set({feature})) != 0; }
  /// Whether the target can convert and multiply this type of 8-bit float.
  bool has_fp8(DType dtype) const { return has(Feature::fp8) && dtype == fp8; }
  /// Whether all that goes from global to shared memory must pass through registers.
  bool loads_through_registers() const { return !has(Feature::async_copies) && !has(Feature::warp_loads); }
  /// Removes a feature from this copy of a row, because the driver lacks it or the schedule does without it.
  void forgo(Feature feature) { features &= ~feature_set({feature}); }
};

/// Lists every target, with each vendor's in order from oldest to newest.
std::span<const TargetInfo> targets();
const TargetInfo& describe(Target target);

constexpr int warps_per_warpgroup = 4;

/// Tensor memory has this many rows and columns of 32 bits. An address is the row times `tensor_row_step`, plus the
/// column. A warp reaches only the 32 rows that go with its place in its warpgroup.
constexpr int tensor_rows = 128;
constexpr int tensor_columns = 512;
constexpr int tensor_row_step = 1 << 16;

}  // namespace attnjit::ir
