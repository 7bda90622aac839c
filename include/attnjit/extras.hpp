// The optional inputs, which both passes take alike.
#pragma once

#include <map>
#include <string>

#include "attnjit/tensor.hpp"

namespace attnjit {

/// Each tensor that is given becomes part of the `ProblemClass`, and those that aren't given cost nothing. All are in
/// device memory, and are read when the kernels run. Lengths and page numbers may be i32 or i64.
struct Extras {
  /// A tensor of [batch + 1] integers that holds the row at which each sequence's queries start, and then the row at
  /// which the last sequence ends. If it is given, q, o and their gradients are packed as [rows, heads, head_dim], and
  /// lse as [heads, rows].
  ConstTensor cu_seqlens_q{};
  /// A tensor of [batch + 1] integers that holds the row at which each sequence's keys start, and then the row at which
  /// the last sequence ends. If it is given, k, v and their gradients are packed as [rows, kv_heads, head_dim].
  ConstTensor cu_seqlens_k{};
  /// A tensor of [batch] integers that says how many of each sequence's keys are in use.
  ConstTensor seqlens_k{};
  /// A tensor of [batch, pages] integers that lists each sequence's pages in order, for forward only. If it is given, k
  /// and v are pools of [pages, page size, kv_heads, head_dim].
  ConstTensor page_table{};

  /// The bias is added to the scores. It is broadcast to [batch, heads, queries, keys], and has q's type or f32.
  ConstTensor bias{};
  /// The mask is boolean, and true where the key is visible. It is broadcast to [batch, heads, queries, keys].
  ConstTensor mask{};
  /// The block mask is broadcast to [batch, heads, blocks of queries, blocks of keys]. Each element is either a
  /// `BlockState` in i32, or a boolean for which true means `partial` and false `hidden`. Hidden blocks are never
  /// loaded.
  ConstTensor block_mask{};
  /// The slopes of ALiBi are [heads] or [batch, heads], in f32. `slope · |q - kv|` is subtracted from each score.
  ConstTensor alibi_slopes{};
  /// The attention sinks are [heads], in f32. A head's sink is one more logit in the softmax of each of its rows, and
  /// has no value.
  ConstTensor sinks{};
  /// The tensors that the score and mask functions index, by name. There can be up to 8, each of any type and with 1 to
  /// 4 axes.
  std::map<std::string, ConstTensor> tensors{};

  /// A tensor of shape [1] in f32 that takes the place of `Config::scale`.
  ConstTensor scale{};
  /// Each of these multiplies the stored values of q, k or v, in forward only. They are f32, and are broadcast to
  /// [batch, kv_heads].
  ConstTensor q_descale{};
  ConstTensor k_descale{};
  ConstTensor v_descale{};
  /// These have shape [1] in i64, and are added to dropout's seed and offset in `RunOptions`. Changing them gives a
  /// captured graph a new mask.
  ConstTensor seed{};
  ConstTensor offset{};

  /// A sink for each query, in f32 and shaped as lse. It can be given instead of `sinks`, or as well.
  ConstTensor query_sinks{};

  /// A tensor of [batch] integers that says how many of each sequence's queries are in use. The others may hold
  /// anything. Their o and their gradients are zero, and their lse is -inf.
  ConstTensor seqlens_q{};
  /// A tensor of [batch] integers that says how many rows of padding come before each sequence's keys, in forward only.
  /// `seqlens_k` includes those rows. Key 0, for every mask and function, is the first after them.
  ConstTensor leftpad_k{};
  /// Each of these multiplies one row of k or of v, in forward only. They are f32, and have the shape of k without its
  /// last axis, so they are packed or paged as k is.
  ConstTensor k_token_descale{};
  ConstTensor v_token_descale{};

  /// The queries' last `head_dim - head_dim_v` columns, for forward only. If it is given, q has only the first
  /// `head_dim_v`, which must make a multiple of 128 bytes. Its type and its other axes are those of q.
  ConstTensor q_rope{};

  /// The keys that each query may see, as [batch, queries, kv_heads or 1, entries] integers, or without the batch axis
  /// if the queries are packed. An entry is a key's place in its sequence, or with `Mask::index_block` that of a block
  /// of keys. Entries may be in any order, but must not repeat. One that is negative or past the keys names none.
  ConstTensor key_indices{};

  /// The keys' last `head_dim - head_dim_v` columns, for forward only. If it is given, k has only the first
  /// `head_dim_v`, as with `q_rope`. It has the type of q even if k is in 8 bits, and the other axes of k.
  ConstTensor k_rope{};
  /// A factor for each 128 columns of each row of an 8-bit cache, by which both k and v are multiplied, for forward
  /// only. It is f32, and has the shape of k and v but for its last axis. The products are rounded to the type of q.
  ConstTensor kv_group_descale{};
};

}  // namespace attnjit
