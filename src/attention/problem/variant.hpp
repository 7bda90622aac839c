// What a kernel computes: every property of a call that shapes its code.
#pragma once

#include <algorithm>
#include <compare>
#include <map>
#include <string>
#include <vector>

#include "attention/problem/any_tensor.hpp"
#include "attnjit/config.hpp"

namespace attnjit::attention {

/// TMA can load keys that have to be looked up only if they come in runs of this many.
constexpr int page_granule = 16;

/// Bundles tell by this name whether a program has that kernel, so it can never change.
constexpr std::string_view bias_kernel_name = "attnjit_backward_bias";

/// The facts about a variant's score and mask functions that affect the choice of a schedule.
struct Traits {
  /// True if the slope of a logit with respect to q·k differs from score to score.
  bool nonlinear = false;
  /// True if the score function or the mask reads a tensor by the position of a query or a key.
  bool gathers = false;
  /// True if the blocks to visit are not a simple range, so that a kernel must search for them and list them.
  bool listed = false;
  /// True if the mask function reads h, so that heads can have different masks.
  bool mask_by_head = false;

  auto operator<=>(const Traits&) const = default;
};

struct Variant {
  Job job = Job::forward;
  /// The pass is backward for the backward job, and forward for every other.
  Pass pass = Pass::forward;
  /// The type that the matmuls take. It is q's type, unless that is an fp8 for which the target has no matmul.
  DType dtype = DType::bf16;
  DType q_dtype = dtype;
  DType kv_dtype = dtype;
  DType out_dtype = dtype;
  int head_dim = 0;
  int head_dim_v = 0;
  /// The two head dims as tiles hold them, padded with zeros. In backward, both are padded to the same width.
  int key_width = 0;
  int value_width = 0;

  Align align = Align::bottom_right;
  // These say which features are on. Their numbers, such as a window's size, are launch arguments.
  bool causal = false;
  bool window_left = false;
  bool window_right = false;
  bool chunk = false;
  bool softcap = false;
  bool dropout = false;
  /// This means what it does in `Mask`.
  int index_block = 1;
  /// True if the scale is known to be positive and neither tiny nor huge. The softmax then applies it at no cost.
  bool ordinary_scale = true;
  /// This is set only for backward, since forward is always deterministic.
  bool deterministic = false;
  bool batch_invariant = false;
  /// This is set only for append, where it picks which columns the rotary embedding pairs.
  bool interleaved = false;
  /// These three mean what they do in `ProblemClass`.
  bool values_in_keys = false;
  bool joined_gradients = false;
  bool large_pool = false;
  /// This is set only for a loaded plan. One from an older bundle may have no kernel for the gradient of the bias.
  bool lacks_bias_kernel = false;

  std::string score_function{};
  std::string mask_function{};

  /// These three mean what they do in `ProblemClass`, except that for merge and append `tensors` has every tensor of
  /// the call.
  Strides strides = Strides::aligned;
  std::map<TensorId, TensorClass> tensors{};
  IndexedClasses indexed{};
  /// The traits need the functions to be parsed, so they are not set until code is generated.
  Traits traits{};

  /// Returns whether the call has this extra tensor.
  bool has(TensorId tensor) const { return tensors.contains(tensor); }
  /// Returns whether the call wants the gradient of this extra tensor, or of this tensor of a function.
  bool has_gradient_of(const AnyTensor& tensor) const;
  /// Returns the type of an extra tensor, of a function's tensor, or of any tensor of merge or append.
  DType element_type(const AnyTensor& tensor) const;
  bool has_configuration() const { return job != Job::merge && job != Job::append; }

  // The next four are for the matrices: q, k, v, o and their gradients.
  DType dtype_of(TensorId matrix) const {
    if (describe(matrix).types == Types::of_o) return out_dtype;
    return describe(matrix).types == Types::of_q ? q_dtype : kv_dtype;
  }
  int columns(TensorId matrix) const;
  int width(TensorId matrix) const;
  /// Returns whether a matrix's rows are contiguous, and start and end at multiples of 16 bytes.
  bool is_aligned(TensorId matrix) const;
  /// Returns the names of the listed matrices that are not aligned, leaving out any that the job doesn't take.
  std::vector<std::string_view> unaligned(std::initializer_list<TensorId> matrices) const;

  /// Returns whether the sequences' lengths are known only on the device.
  bool has_lengths() const {
    return std::ranges::any_of(tensors, [](const auto& entry) {
      return describe(entry.first).locates_sequences() && entry.first != TensorId::page_table;
    });
  }
  /// Returns whether each query has its own list of keys.
  bool has_chosen_keys() const { return has(TensorId::key_indices); }
  /// Returns whether each tile has the heads of a single query. Backward then has no kernel for tiles of keys.
  bool tiles_single_queries() const { return has_chosen_keys() || joined_gradients; }
  /// Returns whether a key has to be put together from several tensors.
  bool has_composite_keys() const { return has(TensorId::k_rope) || has(TensorId::kv_group_descale); }
  /// Returns whether a table in memory says where the keys of a block are.
  bool looks_up_keys() const { return has(TensorId::page_table) || has_chosen_keys(); }
  /// Returns whether the keys are chosen in runs that are too short for TMA, or are in pages that are too small for it
  /// or that padding shifts them within, or in a pool that is too large.
  bool has_scattered_keys() const {
    if (has_chosen_keys() && index_block % page_granule != 0) return true;
    if (!has(TensorId::page_table)) return false;
    return (tensors.at(TensorId::page_table).strides != Strides::aligned && !large_pool) || has(TensorId::leftpad_k);
  }
  /// Returns whether tiles differ in how many blocks they visit.
  bool is_uneven() const {
    return !has_chosen_keys() && (causal || window_left || window_right || chunk || !mask_function.empty());
  }
  /// Returns whether a tile may visit only a few of a long row's blocks.
  bool has_short_walks() const { return window_left || chunk || traits.listed; }
  /// Returns whether each score needs registers besides its own, for random bits or for values loaded from tensors.
  bool has_heavy_scores() const {
    return dropout || has(TensorId::bias) || traits.gathers || has(TensorId::k_token_descale) ||
           has(TensorId::v_token_descale);
  }
  /// Returns whether backward needs no registers for a score besides its own and its gradient's.
  bool has_lean_scores() const { return !has_heavy_scores() && !traits.nonlinear; }
  /// Returns whether the gradient of the bias is summed in a fixed order, by a kernel of its own.
  bool has_bias_kernel() const;
  /// Returns whether the kernel for dQ adds up the gradient of a tensor that the score function reads, with atomics.
  bool has_tensor_gradients() const { return (has(TensorId::dbias) && !has_bias_kernel()) || has_function_gradients(); }
  bool has_function_gradients() const {
    return std::ranges::any_of(indexed, [](const auto& entry) { return entry.second.has_gradient; });
  }

  auto operator<=>(const Variant&) const = default;
};

}  // namespace attnjit::attention
