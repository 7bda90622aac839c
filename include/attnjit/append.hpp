// Appending new keys and values to a cache, with an optional rotary embedding.
#pragma once

#include "attnjit/device.hpp"
#include "attnjit/tensor.hpp"

namespace attnjit {

/// The tensors of `append`. A field that forward also has means the same here, so one set of tensors serves both calls.
struct AppendTensors {
  /// The new keys and values, in f16, bf16 or f32. Each is [batch, rows, kv_heads, its head dim], or is packed without
  /// the batch axis. Packed rows need `cu_seqlens_q` or `slot_mapping`.
  ConstTensor new_k{};
  ConstTensor new_v{};
  /// The cache of keys and values, in any floating type or in i8. A new row whose place is outside the cache is
  /// dropped.
  Tensor k{};
  Tensor v{};
  /// A tensor of [batch] integers that holds each sequence's length after the append. The new rows become the
  /// sequence's last. It is required unless there is a `slot_mapping`.
  ConstTensor seqlens_k{};

  // All the tensors below are optional.
  ConstTensor cu_seqlens_q{};
  ConstTensor page_table{};
  /// Keys and values are divided by these factors before they are stored, so that forward can multiply them back.
  ConstTensor k_descale{};
  ConstTensor v_descale{};
  /// The tables of the rotary embedding, each [positions, pairs]. The first `2 · pairs` columns of each new key are
  /// rotated by the angles of its position.
  ConstTensor cos{};
  ConstTensor sin{};
  /// If these are given, `q` holds one query for each new key, and is rotated as the keys are into `rotated_q`. The two
  /// may be the same tensor.
  ConstTensor q{};
  Tensor rotated_q{};

  /// An integer for each new row, shaped as `new_k` without its last two axes, that takes the place of `seqlens_k`,
  /// `cu_seqlens_q` and `page_table`. Slot `s` is row `s % size` of page `s / size`, where `size` is the length of the
  /// cache's second axis. A row whose slot is negative is skipped.
  ConstTensor slot_mapping{};
  /// An integer for each new row, shaped as `slot_mapping` is, that says which row of `cos` and `sin` rotates it. A
  /// rotary embedding needs it with `slot_mapping`. Otherwise the default is the row's place in its sequence.
  ConstTensor positions{};
  /// If these are given for an 8-bit cache, each new row is scaled so that its largest element is the type's largest,
  /// and they receive the factor that undoes this. They are f32, and have the shape of k without its last axis.
  Tensor k_token_descale{};
  Tensor v_token_descale{};
};

struct AppendOptions {
  Stream stream = nullptr;
  /// If true, the rotary embedding pairs columns `2n` and `2n + 1`, as GPT-J does. Otherwise it pairs columns `n` and
  /// `n + pairs`, as Llama does.
  bool interleaved = false;
};

/// Writes the new keys and values into the cache. The first call with a given set of tensors and types compiles a
/// kernel, and later calls can be captured in a graph.
void append(const Device& device, const AppendTensors& tensors, const AppendOptions& options = {});

}  // namespace attnjit
