// Everything that shapes a kernel's code: what it computes, and how it is tiled.
#pragma once

#include <algorithm>
#include <compare>
#include <map>
#include <string>

#include "attnjit/config.hpp"

namespace attnjit::attention {

/// What follows from a variant's score and mask functions.
struct Traits {
  /// The score's slope varies.
  bool nonlinear = false;
  /// They read tensors by position.
  bool gathers = false;
  /// Only a search finds the blocks to visit.
  bool listed = false;
  /// The mask function reads h.
  bool mask_by_head = false;

  auto operator<=>(const Traits&) const = default;
};

struct Variant {
  Pass pass = Pass::forward;
  /// What the matmuls take. It is q's type, unless that is an fp8 which the target lacks.
  DType dtype = DType::bf16;
  DType q_dtype = dtype;
  DType kv_dtype = dtype;
  DType out_dtype = dtype;
  int head_dim = 0;
  int head_dim_v = 0;
  /// The two as tiles hold them, padded with zeros. In backward they are equal.
  int key_width = 0;
  int value_width = 0;

  Align align = Align::bottom_right;
  // Which features are on. Their numbers are launch arguments.
  bool causal = false;
  bool window_left = false;
  bool window_right = false;
  bool chunk = false;
  bool softcap = false;
  bool dropout = false;
  /// Whether the scale is known to be positive and of ordinary size. The softmax then applies it for free.
  bool ordinary_scale = true;
  /// Only set for backward. Forward always is.
  bool deterministic = false;
  bool batch_invariant = false;
  /// Only set for append.
  bool interleaved = false;

  std::string score_function{};
  std::string mask_function{};

  /// As in `ProblemClass`, but `tensors` also has the indexed ones, each as its `indexed_name`.
  Strides strides = Strides::aligned;
  TensorClasses tensors{};
  IndexedClasses indexed{};
  /// Not set until code is generated.
  Traits traits{};

  static constexpr std::size_t max_indexed = 8;
  static std::string indexed_name(std::size_t index) { return "user" + std::to_string(index); }

  /// Of an optional tensor.
  bool has(std::string_view tensor) const { return tensors.contains(tensor); }
  // These five are for q, k, v, o and their gradients.
  DType dtype_of(std::string_view tensor) const {
    if (tensor.ends_with('o')) return out_dtype;
    return tensor.ends_with('q') ? q_dtype : kv_dtype;
  }
  static bool holds_values(std::string_view tensor) { return tensor.ends_with('v') || tensor.ends_with('o'); }
  int columns(std::string_view tensor) const { return holds_values(tensor) ? head_dim_v : head_dim; }
  int width(std::string_view tensor) const { return holds_values(tensor) ? value_width : key_width; }
  bool is_aligned(std::string_view tensor) const {
    const auto found = tensors.find(tensor);
    return columns(tensor) * size_of(dtype_of(tensor)) % 16 == 0 &&
           (found == tensors.end() ? strides : found->second.strides) == Strides::aligned;
  }
  /// Whether the heads of a group need masks or random bits of their own, and so can't share a tile.
  bool keeps_heads_apart() const { return dropout || traits.mask_by_head || has("mask") || has("block_mask"); }
  /// Whether tiles differ in how many blocks they visit.
  bool is_uneven() const { return causal || window_left || window_right || chunk || !mask_function.empty(); }
  /// Whether a tile may visit only a few of a long row's blocks.
  bool has_short_walks() const { return window_left || chunk || traits.listed; }
  /// Whether scores take more registers than their own: for random bits, or for loads.
  bool has_heavy_scores() const { return dropout || has("bias") || traits.gathers; }
  /// Whether the score function has a tensor whose gradient is wanted.
  bool has_tensor_gradients() const {
    return has("dbias") || std::ranges::any_of(indexed, [](const auto& entry) { return entry.second.has_gradient; });
  }

  auto operator<=>(const Variant&) const = default;
};

/// A schedule with nothing left open.
struct Tiling {
  ScheduleKind kind = ScheduleKind::cooperative;
  int block_m = 0;
  int block_n = 0;
  int warps = 0;
  int stages = 0;
  std::map<std::string, bool> switches{};
  int block_d = 0;
  int splits = 1;
  int block_h = 1;
  /// How many blocks should share a multiprocessor, where a call chooses its own splits.
  int resident_blocks = 1;

  int queries() const { return block_m / block_h; }

  bool uses(const char* option) const { return switches.contains(option) && switches.at(option); }
};

namespace switches {

/// Hold Q in registers, instead of reading shared memory at each step. Backward can do the same with V.
constexpr const char* values_in_registers = "values-in-registers";
constexpr const char* query_in_registers = "query-in-registers";
/// Forward: start the next tile's first Q·Kᵀ together with this tile's last P·V. Backward: load its K and V early.
constexpr const char* overlap_tiles = "overlap-tiles";
/// A warpgroup starts on a block's exponentials while its P·V for the block before still runs.
constexpr const char* overlap_softmax = "overlap-softmax";
/// Warpgroups take turns at the matrix units.
constexpr const char* ping_pong = "ping-pong";
/// And at the exponentials.
constexpr const char* softmax_turns = "softmax-turns";
/// The softmax guesses that each row's reference still suits a block, and measures the block only if it doesn't.
constexpr const char* fixed_reference = "fixed-reference";
/// A warpgroup leaves out a tile's first block of keys if none of its own queries sees any.
constexpr const char* skip_hidden = "skip-hidden";
/// Blocks draw their tiles with a counter, a head at a time.
constexpr const char* dynamic_order = "dynamic-order";
/// K and V are the first to leave L2.
constexpr const char* evict_first = "evict-first";
/// A block prefetches its first tiles while the kernel before it ends.
constexpr const char* prefetch_early = "prefetch-early";
/// Compute dQ in a kernel of its own, instead of adding it up with atomics in the kernel for dK and dV.
constexpr const char* split = "split";
/// That kernel also works out each query's statistics, which spares the kernel that prepares them.
constexpr const char* fused_prepare = "fused-prepare";
/// Half of the warps keep dV and the other half dK, for the same keys.
constexpr const char* paired_warps = "paired-warps";
/// Add up dQ in bf16 instead of float32: half the traffic, and a rounding at each add.
constexpr const char* bf16_atomics = "bf16-atomics";
/// Off, these keep the tile layer from using a feature of the target.
constexpr const char* transposing_reads = "transposing-reads";
constexpr const char* interleave = "interleave";
constexpr const char* start_early = "start-early";
}  // namespace switches

/// What a tiling needs, known before any code is built.
struct Budget {
  int shared_bytes = 0;
  /// For each thread: an estimate of what it needs, and what it can have.
  int registers = 0;
  int register_limit = 0;
};

}  // namespace attnjit::attention
