// The optional inputs, which both passes take alike.
#pragma once

#include <map>
#include <string>

#include "attnjit/tensor.hpp"

namespace attnjit {

/// Each one that is given becomes part of the `ProblemClass`; those that aren't cost nothing. All are in device memory,
/// and read when the kernels run. Integers may be i32 or i64.
struct Extras {
  /// [batch + 1] integers: the row at which each sequence starts, and where the last ends. With this, q, o and their
  /// gradients are packed as [rows, heads, head_dim], and lse as [heads, rows].
  ConstTensor cu_seqlens_q{};
  /// The same for k, v and their gradients.
  ConstTensor cu_seqlens_k{};
  /// [batch] integers: how many of each sequence's keys are in use.
  ConstTensor seqlens_k{};
  /// Forward only. [batch, pages] integers: each sequence's pages, in order. With this, k and v are pools of
  /// [pages, page size, kv_heads, head_dim].
  ConstTensor page_table{};

  /// Added to the scores. Broadcast to [batch, heads, queries, keys], in q's type or f32.
  ConstTensor bias{};
  /// Broadcast likewise; boolean, and true where the key is visible.
  ConstTensor mask{};
  /// Broadcast to [batch, heads, blocks of queries, blocks of keys]. A `BlockState` in i32; or boolean, where true is
  /// `partial`. Hidden blocks are never loaded.
  ConstTensor block_mask{};
  /// [heads] or [batch, heads] in f32: `slope · |q - kv|` is taken from the scores.
  ConstTensor alibi_slopes{};
  /// [heads] in f32: one more logit in each row's softmax, with no value.
  ConstTensor sinks{};
  /// Those that the score and mask functions index, by name: up to 8, of 1 to 4 axes and any type.
  std::map<std::string, ConstTensor> tensors{};

  /// [1] in f32, instead of `Config::scale`.
  ConstTensor scale{};
  /// Forward only. Each is broadcast to [batch, kv_heads] in f32, and multiplies the values of its tensor.
  ConstTensor q_descale{};
  ConstTensor k_descale{};
  ConstTensor v_descale{};
  /// [1] in i64, added to those of `RunOptions`. A captured graph gets new masks by changing them.
  ConstTensor seed{};
  ConstTensor offset{};
};

}  // namespace attnjit
