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
  Job job = Job::forward;
  /// It is forward for every job but backward.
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

  /// These three are as in `ProblemClass`. For merge and append, `tensors` has all those of the call.
  Strides strides = Strides::aligned;
  std::map<TensorId, TensorClass> tensors{};
  IndexedClasses indexed{};
  /// Not set until code is generated.
  Traits traits{};

  /// Whether the call has this extra tensor.
  bool has(TensorId tensor) const { return tensors.contains(tensor); }
  /// Whether the call wants the gradient of this extra tensor, or of this tensor of a function.
  bool has_gradient_of(const AnyTensor& tensor) const;
  /// The type of an extra tensor, of a function's tensor, or of any tensor of merge or append.
  DType element_type(const AnyTensor& tensor) const;
  bool has_configuration() const { return job != Job::merge && job != Job::append; }

  // The next four are for the matrices: q, k, v, o and their gradients.
  DType dtype_of(TensorId matrix) const {
    if (describe(matrix).types == Types::of_o) return out_dtype;
    return describe(matrix).types == Types::of_q ? q_dtype : kv_dtype;
  }
  int columns(TensorId matrix) const { return describe(matrix).axes == Axes::value_matrix ? head_dim_v : head_dim; }
  int width(TensorId matrix) const { return describe(matrix).axes == Axes::value_matrix ? value_width : key_width; }
  /// Whether its rows are contiguous, and start and end at multiples of 16 bytes.
  bool is_aligned(TensorId matrix) const;
  /// The names of those of these matrices that the job takes and that are not aligned.
  std::vector<std::string_view> unaligned(std::initializer_list<TensorId> matrices) const;

  /// Whether the heads of a group need masks or random bits of their own, and so can't share a tile.
  bool keeps_heads_apart() const {
    return dropout || traits.mask_by_head || has(TensorId::mask) || has(TensorId::block_mask);
  }
  /// Whether tiles differ in how many blocks they visit.
  bool is_uneven() const { return causal || window_left || window_right || chunk || !mask_function.empty(); }
  /// Whether a tile may visit only a few of a long row's blocks.
  bool has_short_walks() const { return window_left || chunk || traits.listed; }
  /// Whether scores take more registers than their own: for random bits, or for loads.
  bool has_heavy_scores() const { return dropout || has(TensorId::bias) || traits.gathers; }
  /// Whether the score function has a tensor whose gradient is wanted.
  bool has_tensor_gradients() const {
    return has(TensorId::dbias) ||
           std::ranges::any_of(indexed, [](const auto& entry) { return entry.second.has_gradient; });
  }

  auto operator<=>(const Variant&) const = default;
};

}  // namespace attnjit::attention
